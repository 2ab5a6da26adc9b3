-- Internal. Counts requests.
local metrics = require "fn.metrics"

local M = {}

local requests =
  metrics.counter { name = "fn_api_request_count", help = "Requests.", labels = { "method", "path" } }
local by_route = setmetatable({}, { __mode = "k" }) ---@type table<fn.Route, fn.Series>

---@param request fn.Request
function M.observe(request)
  local route = request.route
  if not route then return requests:with(request.method, "invalid"):add() end
  by_route[route] = by_route[route] or requests:with(route.method, route.path)
  by_route[route]:add()
end

return M
