-- Steady clients, each on a connection that it keeps, who remember what they sent and what came of it.
local Writes = require "spec.support.faults.writes"
local http = require "spec.support.http"
local socket = require "spec.support.socket"
local wait = require "spec.support.wait"

local M = {}

local Load = {}
Load.__index = Load

-- Beyond what a body may take in memory.
M.LARGE_BODY = 600 * 1024

local EAGER_WRITERS = 8

local CLIENTS = {
  invoker = { pause = 10, steps = "sleep=2" },
  trigger = { pause = 10, trigger = true, steps = "stdout=hello" },
  detached = { pause = 30, detached = true },
  uploader = { pause = 100, size = M.LARGE_BODY },
  writer = { pause = 20 },
}

-- Records a call. Returns its bytes, its record and its body. Options: steps, size, trigger, detached, headers.
function Load:compose(fn, options)
  self.count = self.count + 1
  local tag = "call-" .. self.count
  local headers = options.headers or {}
  headers["X-Tag"], headers["X-Steps"] = tag, ("note=%s %s"):format(tag, options.steps or "")
  headers["Fn-Invoke-Type"] = options.detached and "detached" or nil
  local body, path = tag .. ("."):rep(options.size or 0), options.trigger and fn.trigger_path or fn.path
  self.calls[tag] = { tag = tag }
  return http.format("POST", path, { headers = headers, body = body }), self.calls[tag], body
end

function Load:exchange(client, bytes)
  client.connection = client.connection or assert(socket.connect(self.port))
  client.connection:send(bytes) -- may fail if the server answers early and closes
  return http.read_reply(client.connection)
end

-- Returns the reply, or nil and why none came.
function Load:send(client, bytes)
  local answered, reply = pcall(self.exchange, self, client, bytes)
  if client.connection and (not answered or reply.headers.connection == "close") then
    client.connection:close()
    client.connection = nil
  end
  if answered then return reply end
  return nil, reply
end

-- One call, with the options of `compose`. Returns the reply, if one came.
function Load:call(client, fn, options)
  local bytes, record, body = self:compose(fn, options)
  local reply, failure = self:send(client, bytes)
  record.reply = reply and { status = reply.status, headers = reply.headers }
  record.failure, record.echoed = failure, reply and reply.body == body
  return reply
end

function Load:write(client, fn)
  return self.writes:next(client, fn.image, function(bytes) return self:send(client, bytes) end)
end

-- Starts writers that never pause, and end at the first write that gets no answer. Once each has made every
-- kind of write, calls `kill`, which must end the server at once. Returns how many writes
-- had been sent by then and were never answered.
function Load:interrupt_writes(fn, kill)
  local writers, jobs, interrupted = {}, {}, false
  local function write_on(writer)
    while true do
      local in_time, reply = not interrupted, self:write(writer, fn)
      if not reply then return in_time end
      assert(reply.status < 300, reply.body)
      writer.done = writer.done + 1
    end
  end
  for i = 1, EAGER_WRITERS do
    writers[i] = { done = 0 }
    jobs[i] = wait.background(write_on, writers[i])
  end
  for i, writer in ipairs(writers) do
    wait.eventually(
      function() return writer.done >= Writes.PER_ROUND or jobs[i]:done() end,
      "a round of writes"
    )
    assert(not (jobs[i]:done() and jobs[i]:result()), "a write got no answer from a live server")
  end
  interrupted = true
  kill()
  local cut = 0
  for _, job in ipairs(jobs) do
    if job:result() then cut = cut + 1 end
  end
  return cut
end

function Load:run(name, fn)
  local client, habits = {}, CLIENTS[name]
  while not self.stopping do
    local reply
    if name == "writer" then
      reply = self:write(client, fn)
    else
      reply = self:call(client, fn, habits)
    end
    local outcome = reply and reply.status or "lost"
    if reply and reply.status < 300 then
      self.successes[name] = self.successes[name] + 1
    else
      self.failures[outcome] = ("%s: %s"):format(name, reply and reply.body or "no answer")
    end
    wait.sleep(habits.pause)
  end
  if client.connection then client.connection:close() end
end

function Load:start(fn)
  self.stopping, self.jobs = false, {}
  for name in pairs(CLIENTS) do
    self.successes[name] = 0
    table.insert(self.jobs, wait.background(self.run, self, name, fn))
  end
end

-- Waits until each of these clients, or all, has succeeded with a request that it sends from now on.
function Load:progress(...)
  local goals = {}
  for name, count in pairs(self.successes) do
    goals[name] = not ... and count + 2 or nil
  end
  for _, name in ipairs { ... } do
    goals[name] = self.successes[name] + 2
  end
  for name, goal in pairs(goals) do
    wait.eventually(function() return self.successes[name] >= goal end, "the " .. name .. " to be served")
  end
end

function Load:stop()
  self.stopping = true
  while self.jobs[1] do
    table.remove(self.jobs):result()
  end
end

-- Drops the records: `calls` by tag and `failures` (an example by outcome).
function Load:forget()
  self.calls, self.failures = {}, {}
end

function M.new(port)
  local load =
    setmetatable({ port = port, count = 0, successes = {}, jobs = {}, writes = Writes.new() }, Load)
  load:forget()
  return load
end

return M
