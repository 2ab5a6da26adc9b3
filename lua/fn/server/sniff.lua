-- Internal. Guesses the type of a reply that names none, as Fn does (the WHATWG's MIME sniffing rules).
local M = {}

---How much of a body is looked at.
M.BYTES = 512

local HTML_TAGS = {}
for tag in ("html head script iframe h1 div font table a style title b body br p !--"):gmatch "%S+" do
  HTML_TAGS[tag] = true
end

local TEXT = "text/plain; charset=utf-8"
local SIGNATURES = {
  { "^%%PDF%-", "application/pdf" },
  { "^%%!PS%-Adobe%-", "application/postscript" },
  { "^\xFE\xFF", "text/plain; charset=utf-16be" },
  { "^\xFF\xFE", "text/plain; charset=utf-16le" },
  { "^\xEF\xBB\xBF", TEXT },
  { "^\0\0[\1\2]\0", "image/x-icon" },
  { "^BM", "image/bmp" },
  { "^GIF8[79]a", "image/gif" },
  { "^RIFF....WEBPVP", "image/webp" },
  { "^RIFF....WAVE", "audio/wave" },
  { "^RIFF....AVI ", "video/avi" },
  { "^\x89PNG\r\n\x1A\n", "image/png" },
  { "^\xFF\xD8\xFF", "image/jpeg" },
  { "^ID3", "audio/mpeg" },
  { "^OggS\0", "application/ogg" },
  { "^\0\0..ftypmp4", "video/mp4" },
  { "^\x1A\x45\xDF\xA3", "video/webm" },
  { "^wOFF", "font/woff" },
  { "^wOF2", "font/woff2" },
  { "^\x1F\x8B\x08", "application/x-gzip" },
  { "^PK\3\4", "application/zip" },
  { "^\0asm", "application/wasm" },
}

local by_first_byte = {}
for _, signature in ipairs(SIGNATURES) do
  local first = signature[1]:byte(2)
  by_first_byte[first] = by_first_byte[first] or {}
  table.insert(by_first_byte[first], signature)
end

---@param start string the first bytes of the body
---@return string
function M.content_type(start)
  local markup = start:match "^[\t\n\f\r ]*<(.*)"
  if markup then
    if markup:find "^%?xml" then return "text/xml; charset=utf-8" end
    markup = markup:lower()
    if HTML_TAGS[markup:match "^([^ >]*)[ >]"] or markup:find "^!doctype html[ >]" then
      return "text/html; charset=utf-8"
    end
  end
  for _, signature in ipairs(by_first_byte[start:byte()] or {}) do
    if start:find(signature[1]) then return signature[2] end
  end
  local _, text_end = start:find "^[\x20-\xFF\t\n\f\r\x1B]*"
  return text_end == #start and TEXT or "application/octet-stream"
end

return M
