-- Base 64 (RFC 4648), in the standard and the URL-safe alphabet.
local M = {}

local LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
local STANDARD = { (LETTERS .. "+/"):byte(1, -1) }
local URL_SAFE = { (LETTERS .. "-_"):byte(1, -1) }

---@type table<integer, integer> the six bits that each character of either alphabet stands for
local BITS = {}
for i = 1, 64 do
  BITS[STANDARD[i]], BITS[URL_SAFE[i]] = i - 1, i - 1
end

---The result is padded with `=`.
---@param text string
---@param url_safe? boolean use `-` and `_` for `+` and `/`
---@return string
function M.encode(text, url_safe)
  local digits = url_safe and URL_SAFE or STANDARD
  local groups = {}
  for i = 1, #text, 3 do
    local a, b, c = text:byte(i, i + 2)
    local bits = a << 16 | (b or 0) << 8 | (c or 0)
    groups[#groups + 1] = string.char(
      digits[(bits >> 18) + 1],
      digits[(bits >> 12 & 63) + 1],
      b and digits[(bits >> 6 & 63) + 1] or ("="):byte(),
      c and digits[(bits & 63) + 1] or ("="):byte()
    )
  end
  return table.concat(groups)
end

---Reads either alphabet, with or without padding.
---@param text string
---@return string? bytes nil if `text` is not base 64
function M.decode(text)
  local digits = #text % 4 == 0 and text:gsub("==?$", "") or text
  if #digits % 4 == 1 or digits:find "[^A-Za-z0-9+/_-]" then return nil end
  local groups = {}
  for i = 1, #digits, 4 do
    local a, b, c, d = digits:byte(i, i + 3)
    local bits = BITS[a] << 18 | BITS[b] << 12 | (BITS[c] or 0) << 6 | (BITS[d] or 0)
    groups[#groups + 1] = (">I3"):pack(bits):sub(1, d and 3 or c and 2 or 1)
  end
  return table.concat(groups)
end

return M
