-- JSON that keeps 64-bit integers, floats and empty arrays as they are.
local codec = require("fn.core").json

local M = {}

---Stands for `null`, which a table could not hold as nil.
M.null = codec.null

---Keys are sorted, an empty table is `{}` unless `array` marked it, and invalid UTF-8 becomes U+FFFD.
---Raises on what JSON cannot hold: a function, NaN, a list with holes, a table that holds itself.
---@type fun(value: any): string
M.encode = codec.encode

---Returns the value, or nil and the place and cause of the fault. Test for nil: `false` is a value.
---@type fun(text: string): any, string?
M.decode = codec.decode

---Marks a table as an array, so that it is `[]` when empty. Decoded arrays are marked already.
---@generic T: table
---@param list? T
---@return T
function M.array(list) return setmetatable(list or {}, codec.array_mark) end

---A value that `encode` writes as it is spelled here, less its white space. Raises unless `text` is JSON.
---@param text string
---@return table
function M.raw(text)
  local compact, why = codec.compact(text)
  if not compact then error("json.raw: " .. why, 2) end
  return setmetatable({ compact }, codec.raw_mark)
end

return M
