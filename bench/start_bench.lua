local contestants = require "bench.contestants"
local docker = require "spec.support.docker"
local figures = require "bench.figures"
local measure = require "bench.measure"
local wait = require "spec.support.wait"

local ratio = figures.ratio

local function await_no_containers(server, fn)
  wait.eventually(function() return #server:inspect(fn) == 0 end, "the containers to go", 120000)
end

-- Sends a crowd at a function that has no container. Gives the time that took and the containers it made.
local function crowd(clients, calls, steps)
  return measure.in_turns(contestants.named, math.min(measure.ROUNDS, 3), function(target)
    local server = contestants.start(target.name, { env = { FN_HOT_START_TIMEOUT_MSECS = 60000 } })
    local fn = server:deploy { memory = 64, timeout = 120 }
    local ms = measure.time_ms(measure.together, clients, function()
      local connection <close> = server:connect()
      for _ = 1, calls do
        measure.call(connection, fn.path, steps)
      end
    end)
    wait.sleep(1000) -- starts that are under way count too
    local containers = #server:containers()
    server:stop()
    return { seconds = ms / 1000, containers = containers }
  end)
end

it("calls to a frozen container", function()
  local servers <close> = contestants.servers()
  for _, server in ipairs(servers) do
    server.fn, server.connection = contestants.target(server).fn, server:connect()
  end
  local results = measure.in_turns(servers, 6 * measure.ROUNDS, function(server)
    wait.sleep(200)
    return { ms = measure.time_ms(wait.run, measure.call, server.connection, server.fn.path) }
  end)
  local ms = figures.show("A call to a frozen container, 200 ms after the last (ms)", results.ms)
  figures.at_most("frozen call ÷ Fn's", ratio(ms.fnserver, ms.Fn), 1 / 8)
end)

it("cold starts", function()
  local servers <close> = contestants.servers()
  local prefork = {
    FN_EXPERIMENTAL_PREFORK_POOL_SIZE = 2,
    FN_EXPERIMENTAL_PREFORK_IMAGE = docker.image(),
    FN_EXPERIMENTAL_PREFORK_CMD = "/function idle",
  }
  local pooled = contestants.start("fnserver", { env = prefork })
  pooled.name, servers[#servers + 1] = "fnserver, prefork pool", pooled
  wait.sleep(2000)
  local app = pooled:deploy().app -- the pool lends a namespace again only within one app
  local results = measure.in_turns(servers, 2 * measure.ROUNDS, function(server)
    local fn = server:deploy { idle_timeout = 1, app = server == pooled and app or nil }
    local connection <close> = server:connect()
    local ms = measure.time_ms(wait.run, measure.call, connection, fn.path)
    await_no_containers(server, fn)
    return { ms = ms }
  end)
  local ms = figures.show("A cold start (ms)", results.ms)
  figures.at_most("cold start ÷ Fn's", ratio(ms.fnserver, ms.Fn), 1)
  figures.at_most("cold start with the prefork pool ÷ Fn's", ratio(ms[pooled.name], ms.Fn), 0.5)
end)

it("a herd of quick calls", function()
  local results = crowd(100, 5, "sleep=1")
  local containers =
    figures.show("100 clients, 5 calls of 1 ms each, from cold: containers", results.containers)
  figures.at_most("containers for the herd", containers.fnserver, 8)
  local seconds = figures.show("The same: seconds until done", results.seconds)
  figures.at_most("time for the herd ÷ Fn's", ratio(seconds.fnserver, seconds.Fn), 1)
end)

it("a herd of slow calls", function()
  local seconds =
    figures.show("32 calls of 2 s at once, from cold: seconds until done", crowd(32, 1, "sleep=2000").seconds)
  figures.at_most("time for slow calls ÷ Fn's", ratio(seconds.fnserver, seconds.Fn), 1.2)
end)
