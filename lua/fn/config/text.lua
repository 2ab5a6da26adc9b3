-- Internal. Reads the small text files that operators write, whichever editor saved them.
local M = {}

local MAX_BYTES = 16 * 1024 * 1024

---@param path string
---@return string? text without a byte order mark
---@return string? why_not begins with the path
function M.read(path)
  local file <close>, open_failure = io.open(path, "rb")
  if not file then return nil, open_failure end
  local text, read_failure = file:read(MAX_BYTES + 1)
  if read_failure then return nil, ("%s: %s"):format(path, read_failure) end
  text = text or ""
  if #text > MAX_BYTES then return nil, path .. ": the file is larger than 16MiB" end
  local start = text:sub(1, 2)
  if start == "\255\254" or start == "\254\255" or start:find("\0", 1, true) then
    return nil, path .. ": the file is in UTF-16 or UTF-32; save it as UTF-8"
  end
  return (text:gsub("^\239\187\191", ""))
end

return M
