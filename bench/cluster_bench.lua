local contestants = require "bench.contestants"
local figures = require "bench.figures"
local measure = require "bench.measure"
local socket = require "spec.support.socket"

-- An api node, a runner and an lb, all of one contestant. Returns what measure.load takes.
local function start_cluster(name)
  local port = socket.free_port()
  local api = contestants.start(name, { env = { FN_NODE_TYPE = "api" } })
  local runner = contestants.start(name, {
    env = { FN_NODE_TYPE = "pure-runner", FN_GRPC_PORT = port, FN_ENABLE_NB_RESOURCE_TRACKER = "true" },
  })
  local lb = contestants.start(name, {
    env = { FN_NODE_TYPE = "lb", FN_RUNNER_API_URL = api.url, FN_RUNNER_ADDRESSES = "127.0.0.1:" .. port },
  })
  local fn = api:deploy { idle_timeout = 600 }
  assert(lb:invoke(fn).status == 200)
  return { name = name, url = lb.url .. fn.path, pid = lb.process.pid, nodes = { lb, runner, api } }
end

it("warm calls through an lb and a runner", function()
  local targets = {}
  for i, contestant in ipairs(contestants.named) do
    targets[i] = start_cluster(contestant.name)
  end
  for _, connections in ipairs { 1, 16 } do
    local results = measure.in_turns(targets, measure.ROUNDS, function(target)
      -- Fn can answer nothing for a second or two while it starts containers.
      measure.load(target, connections, connections > 1 and 4 or 1)
      return measure.load(target, connections, 2)
    end)
    local load = ("through an lb, %d at a time"):format(connections)
    local rate = figures.show("Calls per second " .. load, results.rate)
    figures.at_least(("calls per second %s ÷ Fn's"):format(load), figures.ratio(rate.fnserver, rate.Fn), 3)
  end
  for _, target in ipairs(targets) do
    for _, node in ipairs(target.nodes) do
      node:stop()
    end
  end
end)
