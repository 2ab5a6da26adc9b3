-- What goes wrong with containers, and with the functions in them.
local assert = require "luassert"
local docker = require "spec.support.docker"
local steps = require "spec.support.steps"
local wait = require "spec.support.wait"

local faults = {}

local function fault(name, inject) table.insert(faults, { name = name, inject = inject }) end

local function kill(trial, fn) docker.cli("kill", trial.server:inspect(fn)[1].Id) end

fault("is killed while it starts", function(trial)
  local fn = trial:deploy { start = "hold=a" }
  local call = trial:call_later(fn)
  trial.server:held "a"
  kill(trial, fn)
  assert.equal(502, (call:result()))
end)

fault("is killed while it is busy, with calls waiting for it", function(trial)
  local fn = trial:deploy()
  local call = trial:call_later(fn, "hold=a")
  trial.server:held "a"
  local waiting = { trial:call_later(fn), trial:call_later(fn) }
  kill(trial, fn)
  assert.same({ 502, 200, 200 }, { call:result(), waiting[1]:result(), (waiting[2]:result()) })
end)

fault("is killed while it is idle", function(trial)
  local fn = trial:deploy { config = { NEVER_FREEZE = "1" } }
  assert.equal(200, (trial:call(fn)))
  kill(trial, fn)
  assert.equal(200, (trial:call(fn)))
end)

fault("is killed while it is frozen", function(trial)
  local fn = trial:deploy()
  assert.equal(200, (trial:call(fn)))
  trial:await_freeze(fn)
  kill(trial, fn)
  assert.equal(200, (trial:call(fn)))
end)

fault("is removed in the midst of steady calls", function(trial)
  trial:tolerate(502)
  docker.remove_containers(trial.server.label)
end)

local function answers(name, cases)
  fault(name, function(trial)
    local fn = trial:deploy()
    for _, case in ipairs(cases) do
      assert.equal(502, (trial:call(fn, case)), case)
    end
    assert.equal(200, (trial:call(fn)))
  end)
end

answers("answers with garbage", {
  "garbage",
  steps.step("raw", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nnot a size\r\n"),
})
answers("answers with endless headers, or with none", { "endless_headers", "hang_up" })
answers("answers with half a body", { "half", "half framing=chunked bytes=2000000" })
answers("runs out of memory", { "allocate=64" })

fault(
  "never answers",
  function(trial) assert.equal(504, (trial:call(trial:deploy { timeout = 1 }, "idle"))) end
)

fault("answers twice", function(trial)
  local fn = trial:deploy()
  for _ = 1, 2 do
    assert.equal(200, (trial:call(fn, "leftover")))
  end
  wait.eventually(function() return #trial.server:inspect(fn) == 0 end, "its removal")
end)

return faults
