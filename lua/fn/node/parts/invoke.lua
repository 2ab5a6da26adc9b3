-- Internal. The routes that call functions.
local invoke = require "fn.server.invoke"

---@type fn.Part
return function(node)
  node.server:add(invoke.routes(assert(node.catalog), assert(node.calls)))
  return true
end
