-- Internal. Reads a google.protobuf.Struct as the JSON value that it stands for.
local core = require "fn.core"
local json = require "fn.json"

local decode = core.protobuf.decode

local MAX_DEPTH = 64

local read_struct

---@param bytes string
---@param depth integer
---@return any value nil if it is malformed
local function read_value(bytes, depth)
  local value = depth <= MAX_DEPTH and decode("Value", bytes)
  if not value then return nil end
  if value.struct_value then return read_struct(value.struct_value, depth + 1) end
  if value.list_value then
    local list, items = decode("ListValue", value.list_value), json.array()
    for i, item in ipairs(list and list.values or {}) do
      items[i] = read_value(item, depth + 1)
      if items[i] == nil then return nil end
    end
    return list and items
  end
  local number = value.number_value
  if number then return math.abs(number) < math.huge and (math.tointeger(number) or number) or nil end
  if value.bool_value ~= nil then return value.bool_value end
  return value.string_value or json.null
end

---@param bytes string
---@param depth integer
---@return table?
function read_struct(bytes, depth)
  local struct, object = decode("Struct", bytes), {}
  for _, field in ipairs(struct and struct.fields or {}) do
    object[field.key] = read_value(field.value, depth)
    if object[field.key] == nil then return nil end
  end
  return struct and object
end

---@param bytes string
---@return string? json nil if it is malformed, nested too deeply, or holds a number that JSON cannot
return function(bytes)
  local object = read_struct(bytes, 1)
  return object and json.encode(object)
end
