-- Internal. Hooks get copies of apps, fns and triggers, so that a stray assignment cannot reach the store's cache.
local json = require "fn.json"

local M = {}

---@param value any
---@return any
local function copy(value)
  if type(value) ~= "table" or value == json.null then return value end
  local result = {}
  for key, item in pairs(value) do
    result[key] = copy(item)
  end
  return setmetatable(result, getmetatable(value))
end

---@generic T: table
---@param record T?
---@return T?
function M.copy(record)
  local result = copy(record)
  if result then result.annotations_json = nil end
  return result
end

local copies = setmetatable({}, { __mode = "k" })

---@generic T: table
---@param record T?
---@return T? copy the same one for as long as the record lives
function M.view(record)
  if not record then return nil end
  local view = copies[record]
  if not view then
    view = M.copy(record)
    copies[record] = view
  end
  return view
end

return M
