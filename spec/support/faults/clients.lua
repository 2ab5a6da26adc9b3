-- Clients that stall or vanish, at every step of a call.
local Load = require "spec.support.faults.load"
local assert = require "luassert"
local wait = require "spec.support.wait"

local faults = { env = { FN_REQUEST_HEADER_READ_TIMEOUT = "2s", FN_HTTP_STALL_TIMEOUT = "2s" } }

local function fault(name, inject) table.insert(faults, { name = name, inject = inject }) end

local ENDLESS_STREAM = "header=Content-Type:text/event-stream bytes=65536 pieces=1000000"

-- Sends a call, or only its first `size` bytes, on a connection that it returns.
local function begin(trial, fn, options, size)
  local bytes, record = trial.load:compose(fn, options)
  local connection = trial.server:connect()
  record.abandoned = true
  assert(connection:send(bytes:sub(1, size)))
  return connection
end

-- Connections that have stopped before the head, in it, in a small body and in a large one, and that read
-- neither a large reply nor a stream.
local function stop_at_each_transfer(trial)
  local fn, large = trial:deploy(), { size = 2 * Load.LARGE_BODY }
  local connections = {
    begin(trial, fn, {}, 0),
    begin(trial, fn, {}, 30),
    begin(trial, fn, {}, -3),
    begin(trial, fn, large, -Load.LARGE_BODY // 2),
  }
  for _, steps in ipairs { "bytes=30000000", ENDLESS_STREAM } do
    local connection = begin(trial, fn, { steps = steps })
    assert.matches("^HTTP/1.1 200", connection:read_until "\r\n")
    table.insert(connections, connection)
  end
  return connections
end

faults.stall = stop_at_each_transfer

-- They are never closed from this side, so the check for descriptors shows that the server gave up on them.
fault("stalls at each step", stop_at_each_transfer)

for how, leave in pairs {
  closes = function(connection) connection:close() end,
  resets = function(connection) connection.handle:close_reset() end,
} do
  fault(how .. " its connection at each step", function(trial)
    for _, connection in ipairs(stop_at_each_transfer(trial)) do
      leave(connection)
    end

    local fn = trial:deploy { start = "hold=start" }
    local starting = begin(trial, fn, {})
    trial.server:held "start"
    leave(starting)
    trial.server:release "start"

    local running = begin(trial, fn, { steps = "hold=call", size = Load.LARGE_BODY })
    trial.server:held "call"
    local queued = { begin(trial, fn, { size = Load.LARGE_BODY }), begin(trial, fn, { detached = true }) }
    wait.eventually(function() return trial:gauges().fn_queued >= #queued end, "the calls to queue")
    leave(queued[1])
    leave(queued[2])
    leave(running)
    trial.server:release "call"
    assert.equal(200, (trial:call(fn)))
  end)
end

return faults
