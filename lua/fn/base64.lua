-- Base 64 (RFC 4648), in the standard and the URL-safe alphabet.
local base64 = require("fn.core").base64

local M = {}

---The result is padded with `=`.
---@param text string
---@param url_safe? boolean use `-` and `_` for `+` and `/`
---@return string
function M.encode(text, url_safe) return base64.encode(text, url_safe) end

---Reads either alphabet, with or without padding.
---@param text string
---@return string? bytes nil if `text` is not base 64
function M.decode(text) return base64.decode(text) end

return M
