-- Checks a decoded value against a schema of an OpenAPI 3.0 document. `pattern` and `format` are not checked.
local json = require "fn.json"

local M = {}

local ARRAY = getmetatable(json.array())

local function type_of(value)
  if value == json.null then return "null" end
  if type(value) == "table" then return getmetatable(value) == ARRAY and "array" or "object" end
  return math.type(value) == "integer" and "integer" or type(value)
end

local function check_range(place, amount, least, most)
  assert(amount >= (least or amount) and amount <= (most or amount), place .. " is out of range")
end

-- A field that `properties` leaves out is a fault unless `additionalProperties` is given, which is stricter
-- than OpenAPI, so that the description cannot fall behind.
local function check_object(document, schema, value, place)
  for _, name in ipairs(schema.required or {}) do
    assert(value[name] ~= nil, ("%s lacks %s"):format(place, name))
  end
  for name, member in pairs(value) do
    local described = (schema.properties or {})[name] or schema.additionalProperties or not schema.properties
    assert(described, ("%s.%s is not described"):format(place, name))
    if described ~= true then M.check(document, described, member, place .. "." .. name) end
  end
end

-- Raises at the first fault, naming it from `place` on.
function M.check(document, schema, value, place)
  if schema["$ref"] then schema = assert(document.components.schemas[schema["$ref"]:match "[^/]*$"]) end
  local kind = type_of(value)
  if kind == "null" and schema.nullable then return end
  local fits = not schema.type or schema.type == kind or schema.type == "number" and kind == "integer"
  assert(fits, ("%s is %s, not %s"):format(place, kind, schema.type))
  local listed = not schema.enum
  for _, choice in ipairs(schema.enum or {}) do
    listed = listed or choice == value
  end
  assert(listed, ("%s may not be %s"):format(place, value))
  if kind == "object" then
    check_object(document, schema, value, place)
  elseif kind == "array" then
    for i, item in ipairs(value) do
      M.check(document, schema.items or {}, item, ("%s[%d]"):format(place, i))
    end
  elseif kind == "string" then
    check_range(place, utf8.len(value), schema.minLength, schema.maxLength)
  elseif type(value) == "number" then
    check_range(place, value, schema.minimum, schema.maximum)
  end
end

return M
