-- The input is read as every type of message.
local json = require "fn.json"
local protobuf = require("fn.core").protobuf
local struct_to_json = require "fn.cluster.runner.struct"

local TYPES =
  { "ClientMsg", "RunnerMsg", "RunnerStatus", "ConfigMsg", "Struct", "Value", "ListValue", "Empty" }

return function(input)
  for _, name in ipairs(TYPES) do
    local message = protobuf.decode(name, input)
    if message then
      local bytes = protobuf.encode(name, message)
      assert(protobuf.encode(name, protobuf.decode(name, bytes)) == bytes, "a message survives a round trip")
    end
  end
  local text = struct_to_json(input)
  assert(not text or json.decode(text), "a Struct becomes JSON")
end
