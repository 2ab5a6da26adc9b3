-- Internal. Counts and times HTTP requests, by route.
local headers = require "fn.headers"
local latency = require "fn.telemetry.latency"
local metrics = require "fn.metrics"

local get_header = headers.get

---Functions choose this label's values, so they must not be able to use up the series.
local MAX_FDK_VERSIONS = 32
local LABELS = { "method", "path", "status", "blame", "fn_fdk_version" }
local BLAMED_ON_USER = 1000

local responses =
  metrics.counter { name = "fn_api_response_count", help = "Requests ended.", labels = LABELS }
local latencies =
  metrics.histogram { name = "fn_api_latency", help = "Milliseconds that requests took.", labels = LABELS }

---The series of one set of label values.
---@class fn.ResponseTally
---@field labels string[]
---@field count fn.Series
---@field latency fn.Series
---@field used boolean since the last sweep

---@class fn.RouteTally
---@field method string
---@field path string
---@field ended integer
---@field responses table<integer, table<string, fn.ResponseTally>> by status and blame, then by FDK version

---@class fn.RequestMetrics
---@field package routes table<fn.Route|string, fn.RouteTally> by route; by method for requests that match none
---@field package versions table<string, true> of FDKs
---@field package version_count integer
local Tallies = {}
Tallies.__index = Tallies

---@package
---@param request fn.Request
---@return fn.RouteTally
function Tallies:route_of(request)
  local route = request.route
  local key = route or request.method
  if not self.routes[key] then
    local path = route and route.path:gsub("^/t/.*", "/t/:app_name") or "invalid"
    self.routes[key] = { method = request.method, path = path, ended = 0, responses = {} }
  end
  return self.routes[key]
end

---@package
---@param version string
---@return string label
function Tallies:admit(version)
  if version == "" or self.versions[version] then return version end
  if self.version_count >= MAX_FDK_VERSIONS or not version:find "^[ -~]*$" or #version > 255 then
    return "other"
  end
  self.versions[version], self.version_count = true, self.version_count + 1
  return version
end

---@package
---@param route fn.RouteTally
---@param outcome integer the status, plus BLAMED_ON_USER
---@param version string
---@return fn.ResponseTally
function Tallies:response_of(route, outcome, version)
  version = self:admit(version)
  local by_version = route.responses[outcome] or {}
  route.responses[outcome] = by_version
  if not by_version[version] then
    local blame = outcome >= BLAMED_ON_USER and "user" or "service"
    local labels = { route.method, route.path, tostring(outcome % BLAMED_ON_USER), blame, version }
    by_version[version] = {
      labels = labels,
      count = responses:with(table.unpack(labels)),
      latency = latencies:with(table.unpack(labels)),
      used = true,
    }
  end
  return by_version[version]
end

---@package
---@return fun(request: fn.Request, reply: fn.Reply, err: fn.Error?)
function Tallies:observer()
  local routes = self.routes
  return function(request, reply, err)
    local route = routes[request.route] or self:route_of(request)
    local call, outcome, version = request.call, request.status or reply.status, ""
    if call then
      if not err or err.user then outcome = outcome + BLAMED_ON_USER end
      if not call.gateway then version = get_header(reply.headers, "Fn-Fdk-Version") or "" end
    end
    local by_version = route.responses[outcome]
    local tally = by_version and by_version[version] or self:response_of(route, outcome, version)
    local count = tally.count
    route.ended, count.value, tally.used = route.ended + 1, count.value + 1, true
    tally.latency:observe(latency(request))
  end
end

---Counts the requests that have begun as those that have ended and those that are under way.
---@package
---@param begun fn.Metric
---@param under_way table<fn.Request, true>
function Tallies:collect(begun, under_way)
  for _, route in pairs(self.routes) do
    begun:with(route.method, route.path):set(0)
  end
  for _, route in pairs(self.routes) do
    begun:with(route.method, route.path):add(route.ended)
  end
  for request in pairs(under_way) do
    if request.route then
      local route = self:route_of(request)
      begun:with(route.method, route.path):add()
    end
  end
end

---@package
---@param visit fun(tally: fn.ResponseTally, by_version: table<string, fn.ResponseTally>, version: string)
function Tallies:each_response(visit)
  for _, route in pairs(self.routes) do
    for _, by_version in pairs(route.responses) do
      for version, tally in pairs(by_version) do
        visit(tally, by_version, version)
      end
    end
  end
end

---Forgets the responses that have not occurred since the last time.
---@package
function Tallies:expire()
  local in_use = {} -- two routes of a trigger share their series
  self:each_response(function(tally) in_use[tally.count] = in_use[tally.count] or tally.used end)
  self.versions, self.version_count = {}, 0
  self:each_response(function(tally, by_version, version)
    tally.used = false
    if in_use[tally.count] then
      self:admit(version)
    else
      by_version[version] = nil
      responses:remove(table.unpack(tally.labels))
      latencies:remove(table.unpack(tally.labels))
    end
  end)
end

local M = {}

---@param server fn.Server
---@return fun() expire
function M.attach(server)
  local tallies = setmetatable({ routes = {}, versions = {}, version_count = 0 }, Tallies)
  table.insert(server.observers, tallies:observer())
  metrics.counter {
    name = "fn_api_request_count",
    help = "Requests begun.",
    labels = { "method", "path" },
    collect = function(begun) tallies:collect(begun, server.requests) end,
  }
  return function() tallies:expire() end
end

return M
