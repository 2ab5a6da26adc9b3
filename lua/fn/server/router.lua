-- Internal. Finds the route of a decoded path, segment by segment.

---@class fn.RouteNode
---@field literals table<string, fn.RouteNode>
---@field parameter? fn.RouteNode takes any one segment that is not empty
---@field routes? table<string, fn.Route> by method, for a path that ends here
---@field rest? table<string, fn.Route> by method, for any path that goes on from here

---@class fn.Router
---@field routes fn.Route[] in the order of adding
---@field private root fn.RouteNode
local Router = {}
Router.__index = Router

local find, sub = string.find, string.sub

---@param route fn.Route
function Router:add(route)
  local node, slot = self.root, "routes"
  for segment in route.path:gmatch "/([^/]*)" do
    local kind = segment:sub(1, 1)
    if kind == "*" then
      slot = "rest"
    elseif kind == ":" then
      local child = node.parameter or { literals = {} }
      node.parameter, node = child, child
    else
      node.literals[segment] = node.literals[segment] or { literals = {} }
      node = node.literals[segment]
    end
  end
  node[slot] = node[slot] or {}
  assert(not node[slot][route.method], route.path)
  node[slot][route.method] = route
  table.insert(self.routes, route)
end

---@param path string
---@return table<string, fn.Route>? routes by method
---@return string[] parameters
function Router:match(path)
  local node, parameters, slash = self.root, {}, path:byte() == 47 and 1 or nil
  if not slash then return nil, parameters end
  while slash do
    if node.rest then
      parameters[#parameters + 1] = sub(path, slash)
      return node.rest, parameters
    end
    local next_slash = find(path, "/", slash + 1, true)
    local segment = sub(path, slash + 1, next_slash and next_slash - 1)
    local child = node.literals[segment]
    if not child then
      if segment == "" or not node.parameter then return nil, parameters end
      child, parameters[#parameters + 1] = node.parameter, segment
    end
    node = child --[[@as fn.RouteNode]]
    slash = next_slash
  end
  return node.routes, parameters
end

local M = {}

---@return fn.Router
function M.new() return setmetatable({ routes = {}, root = { literals = {} } }, Router) end

---@param route fn.Route
---@return "public"|"read"|"manage"|"invoke" scope what a token must allow
function M.scope(route)
  return route.scope or (route.method == "GET" or route.method == "HEAD") and "read" or "manage"
end

return M
