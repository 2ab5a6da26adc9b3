-- Internal. Spans as the Batch of jaeger.thrift, in Thrift's binary protocol.
local pack, concat = string.pack, table.concat

local BOOL, I32, I64, STRING, STRUCT, LIST = 2, 8, 10, 11, 12, 15
local LAYOUTS = { [BOOL] = ">Bi2B", [I32] = ">Bi2i4", [I64] = ">Bi2i8", [STRING] = ">Bi2s4" }
local STOP = "\0"
local SAMPLED = 1

---@param id integer
---@param kind integer
---@param value string|integer
---@return string
local function field(id, kind, value) return pack(LAYOUTS[kind], kind, id, value) end

---@param id integer
---@param structs string[]
---@return string
local function list(id, structs) return pack(">Bi2Bi4", LIST, id, STRUCT, #structs) .. concat(structs) end

---A Tag holds its key, the type of its value, and the value in that type's own field.
---@param name string
---@param value string|integer|boolean
---@return string
local function tag(name, value)
  local typed
  if type(value) == "string" then
    typed = field(2, I32, 0) .. field(3, STRING, value)
  elseif type(value) == "boolean" then
    typed = field(2, I32, 2) .. field(5, BOOL, value and 1 or 0)
  else
    typed = field(2, I32, 3) .. field(6, I64, value)
  end
  return field(1, STRING, name) .. typed .. STOP
end

---@param attributes fn.Attributes
---@return string[]
local function tags_of(attributes)
  local tags = {}
  for name, value in pairs(attributes) do
    if name ~= "service.name" then tags[#tags + 1] = tag(name, value) end
  end
  return tags
end

---@param span fn.Span
---@return string
local function encode_span(span)
  local tags, trace_id = tags_of(span.attributes), span.trace.trace_id
  tags[#tags + 1] = tag("span.kind", span.kind)
  if span.failure then
    table.insert(tags, tag("error", true))
    table.insert(tags, tag("otel.status_description", span.failure))
  end
  return concat {
    field(1, I64, tonumber(trace_id:sub(17), 16)),
    field(2, I64, tonumber(trace_id:sub(1, 16), 16)),
    field(3, I64, tonumber(span.id, 16)),
    field(4, I64, tonumber(span.parent_id or "0", 16)),
    field(5, STRING, span.name),
    field(7, I32, SAMPLED),
    field(8, I64, span.start),
    field(9, I64, span.duration),
    list(10, tags),
    STOP,
  }
end

---@type fn.SpanFormat
return {
  content_type = "application/x-thrift",
  encode = function(spans, resource)
    local encoded = {}
    for i, span in ipairs(spans) do
      encoded[i] = encode_span(span)
    end
    local process = field(1, STRING, resource["service.name"]) .. list(2, tags_of(resource)) .. STOP
    return pack(">Bi2", STRUCT, 1) .. process .. list(2, encoded) .. STOP
  end,
}
