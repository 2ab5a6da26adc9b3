-- Internal. Spans as Zipkin's v2 JSON.
local json = require "fn.json"

local KINDS = { server = "SERVER", client = "CLIENT" }

---@param span fn.Span
---@param resource table<string, string>
---@return table<string, string>
local function tags_of(span, resource)
  local tags = { error = span.failure }
  for _, attributes in ipairs { resource, span.attributes } do
    for name, value in pairs(attributes) do
      tags[name] = tostring(value)
    end
  end
  tags["service.name"] = nil
  return tags
end

---@type fn.SpanFormat
return {
  content_type = "application/json",
  encode = function(spans, resource)
    local list, endpoint = {}, { serviceName = resource["service.name"] }
    for i, span in ipairs(spans) do
      list[i] = {
        traceId = span.trace.trace_id:gsub("^" .. ("0"):rep(16), ""), -- a 64-bit id goes back as it came
        id = span.id,
        parentId = span.parent_id,
        name = span.name,
        kind = KINDS[span.kind],
        timestamp = span.start,
        duration = span.duration,
        localEndpoint = endpoint,
        tags = tags_of(span, resource),
      }
    end
    return json.encode(list)
  end,
}
