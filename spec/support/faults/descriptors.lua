-- A server that runs out of file descriptors.
local assert = require "luassert"
local process = require "spec.support.process"
local wait = require "spec.support.wait"

local faults = {}

local function fault(name, inject) table.insert(faults, { name = name, inject = inject }) end

-- The limit under which `spare` more can be opened, besides those that are closed meanwhile.
local function limit_leaving(trial, spare)
  local open, limit = trial:descriptors(), 0
  while open[limit] or spare > 0 do
    limit, spare = limit + 1, open[limit] and spare or spare - 1
  end
  return limit
end

-- Lowers the limit until what it returns is closed.
local function restrict(trial, limit)
  local pid = "--pid=" .. trial.server.process.pid
  local usual = process.output { "prlimit", pid, "--nofile", "--output=SOFT", "--noheadings", "--raw" }
  local function set(soft) process.output { "prlimit", pid, ("--nofile=%s:"):format(soft) } end
  set(limit)
  return setmetatable({}, { __close = function() set(usual) end })
end

fault("has no descriptor left, for a client, a body or a container's removal", function(trial)
  trial:tolerate(500, 503, "lost")
  local fn = trial:deploy()
  trial.engine:fail("^DELETE ", "delay", 1)
  local removed = trial.engine:expect "^DELETE "
  assert.equal(502, (trial:call(fn, "garbage")))
  local removal = removed()
  local waiting
  do
    local _ <close> = restrict(trial, 3)
    trial:suffer(503)
    waiting = trial:call_later(fn)
    trial.engine:heal()
    wait.eventually(function() return removal.task:ended() end, "the engine's answer")
    trial.server:logged "socket folder"
  end
  waiting:result()
  assert.equal(200, (trial:call(fn)))
end)

-- With one more each time, each descriptor that a start needs is at some time the one that is missing.
fault("runs out of descriptors at each step of a start", function(trial)
  trial:tolerate(500, 503, "lost")
  for spare = 1, 10 do
    local fn, client = trial:deploy(), { connection = trial.server:connect() }
    local _ <close> = restrict(trial, limit_leaving(trial, spare))
    local reply = trial.load:call(client, fn, {})
    if reply then
      assert(reply.status == 200 or reply.status == 500, reply.body)
      client.connection:close()
    end
  end
end)

return faults
