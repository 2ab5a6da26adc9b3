-- A job ten times as large may take ten times the time and the memory, and no more.
local Server = require "spec.support.server"
local figures = require "bench.figures"
local http = require "spec.support.http"
local json = require "fn.json"
local measure = require "bench.measure"
local wait = require "spec.support.wait"

local KIB = 1024
-- Ten, and a fifth for noise. A cost that grew with the square would show 100.
local TARGET = 12
-- Less than this is lost in what the allocator and the collector keep at hand.
local LEAST_KIB = 1024

local function map(count, value)
  local entries = {}
  for i = 1, count do
    entries["X-Key-" .. i] = value
  end
  return entries
end

-- Returns a job that makes one request many times.
local function repeated(server, method, path, options, times)
  local bytes, connection = http.format(method, path, options), server:connect()
  return function()
    for _ = 1, times or 100 do
      connection:send(bytes)
      local reply = http.read_reply(connection)
      assert(reply.status == 200, reply.body)
    end
  end
end

local function update(server, fn, options) return repeated(server, "PUT", "/v2/fns/" .. fn.id, options, 20) end

local function cost(prepare, size)
  local server <close> = Server.start { env = { FN_MAX_CONTAINERS_PER_FN = 1 } }
  local fn = server:deploy { idle_timeout = 600, timeout = 300 }
  assert(server:invoke(fn).status == 200)
  local job = prepare(server, fn, size)
  local cpu_us, memory = measure.cpu_us(server.process.pid), server.process:memory "VmRSS"
  job()
  return {
    cpu_ms = (measure.cpu_us(server.process.pid) - cpu_us) / 1000,
    kib = math.max((server.process:memory "VmHWM" - memory) / KIB, LEAST_KIB),
  }
end

-- `prepare(server, fn, size)` returns the job.
local function growth(name, size, prepare)
  it("growth: " .. name, function()
    local usual, tenfold =
      { name = tostring(size), size = size }, { name = tostring(10 * size), size = 10 * size }
    local results = measure.in_turns(
      { usual, tenfold },
      measure.ROUNDS,
      function(target) return cost(prepare, target.size) end
    )
    for _, figure in ipairs { { "cpu_ms", "CPU", "ms" }, { "kib", "added memory", "KiB" } } do
      local key, what, unit = table.unpack(figure)
      figures.show(("By %s: %s (%s)"):format(name, what, unit), results[key])
      figures.at_most(
        ("%s at ten times the %s"):format(what, name),
        figures.ratio_by_round(results[key][tenfold.name], results[key][usual.name]),
        TARGET
      )
    end
  end)
end

growth(
  "number of headers",
  50,
  function(server, fn, count)
    return repeated(server, "POST", fn.trigger_path, { headers = map(count, "value"), body = "" })
  end
)

growth(
  "length of a header",
  64 * KIB,
  function(server, fn, size)
    return repeated(server, "POST", fn.trigger_path, { headers = map(1, ("x"):rep(size)), body = "" })
  end
)

growth(
  "number of config keys",
  1000,
  function(server, fn, count) return update(server, fn, { json = { config = map(count, ("x"):rep(64)) } }) end
)

growth(
  "number of annotations",
  9,
  function(server, fn, count) return update(server, fn, { json = { annotations = map(count, map(25, 1)) } }) end
)

growth("depth of JSON", 50, function(server, fn, depth)
  local deep = json.raw(("["):rep(depth) .. ("]"):rep(depth))
  return update(server, fn, { json = map(100, deep) })
end)

growth("number of triggers", 200, function(server, fn, count)
  return function()
    for i = 1, count do
      local source = ("/%d/%s"):format(i, i % 2 == 0 and "{id}" or "7")
      local trigger = { name = "t" .. i, type = "http", app_id = fn.app_id, fn_id = fn.id, source = source }
      server:api("POST", "/v2/triggers", trigger)
    end
    local connection <close> = server:connect()
    for i = 1, count do
      measure.call(connection, ("/t/%s/%d/7"):format(fn.app.name, i), "")
    end
  end
end)

growth("length of the queue", 400, function(server, fn, count)
  require("fn.core").process.raise_file_limit()
  return function()
    local first, connections = server:invoke_later(fn, "hold=a"), {}
    server:held "a"
    for i = 1, count do
      connections[i] = server:connect()
      connections[i]:send(http.format("POST", fn.path, { body = "" }))
    end
    local queued = ("\nfn_queued %d\n"):format(count)
    wait.eventually(function() return server:request("GET", "/metrics").body:find(queued) end, "the queue")
    server:release "a"
    assert(first:result().status == 200)
    for _, connection in ipairs(connections) do
      assert(http.read_reply(connection).status == 200)
      connection:close()
    end
  end
end)

growth("length of a log line", 64 * KIB, function(server, fn, size)
  local steps = ("stdout_raw=%s times=%d"):format(("x"):rep(64), size // 64)
  return repeated(server, "POST", fn.path, { headers = { ["X-Steps"] = steps }, body = "" })
end)
