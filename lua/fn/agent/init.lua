-- Internal. Runs calls in this node's containers. It knows neither routes nor Docker.
local body = require "fn.body"
local core = require "fn.core"
local errors = require "fn.errors"
local exchange = require "fn.agent.exchange"
local info = require "fn.agent.info"
local pools = require "fn.agent.pools"
local scheduler = require "fn.agent.scheduler"
local sync = require "fn.task.sync"
local task = require "fn.task"

local now, attempt, run_exchange = task.now, task.attempt, exchange.run
local TIMEOUT, UNDELIVERED = errors.timeout, exchange.UNDELIVERED

local MEASURE_EVERY_MS = 10

---@class fn.AgentOptions
---@field scripts {current: fn.Scripts}
---@field driver fn.Driver
---@field task_limits table the fields of fn.DriverTask that settings decide
---@field capacity fn.Capacity
---@field cpu_load fun(): number
---@field folders fn.Folders
---@field outputs fn.Outputs
---@field on_transition fun(container: fn.Container, previous: string?)[] must not wait
---@field on_use fn.UseObserver[] instead, for the transitions to and from busy

---@class fn.Agent: fn.AgentOptions, fn.Backend
---@field info fn.NodeInfo
---@field ledger fn.Ledger
---@field pools fn.Pools
---@field populated table<fn.Pool, true> the pools that have containers, retired ones too
---@field updated_fns table<string, table> those whose image is to be resolved again, by id
---@field scheduler fn.Scheduler
---@field start_slots fn.Semaphore
---@field tasks fn.Group the containers'
---@field waiting integer calls
---@field closed? boolean
local Agent = {}
Agent.__index = Agent

---Reading the cgroup would cost more than all else in a quick call. So unless a hook wants exact figures, calls
---that follow each other closely are not measured, and the next reading gives their average.
---@param container fn.Container
---@param call fn.Call
---@param time number
---@param exact boolean
local function measure(container, call, time, exact)
  local calls = container.unmeasured + 1
  if not exact and time - container.measured_at < MEASURE_EVERY_MS then
    container.unmeasured = calls
    return
  end
  local cpu_ms, peak_memory = container.handle:usage()
  if not cpu_ms then return end
  local used = math.max(cpu_ms - (container.cpu_ms or 0), 0)
  call.cpu_ms, call.peak_memory = (used > 0 or not container.exit) and used / calls or nil, peak_memory
  container.cpu_ms, container.measured_at, container.unmeasured = cpu_ms, time, 0
end

---Readies the container for the call, and asks the hooks.
---@param container fn.Container
---@param call fn.Call
---@return fn.Reply?, fn.Error? # neither if the function is to run
local function prepare(container, call)
  if container.paused then
    local began = now()
    local thawed = container:thaw()
    call.thaw_ms = now() - began
    if not thawed then return nil, UNDELIVERED end
  end
  if not call.admitted and call.scripts.has.before_call then
    local answer, refusal = call.scripts:before_call(call)
    if answer or refusal then return answer, refusal end
  end
  if container.wrappers then
    local ok, err = container.wrappers:before(call)
    if not ok then return nil, err end
  end
  if call.detached and not call.admitted then
    call.admitted = true
    call.responder:accept(call)
  end
  return nil, nil
end

---Sends the call to the function. The container must be given back afterwards, so this does not raise.
---@param container fn.Container
---@param call fn.Call
---@return fn.Reply?, fn.Error?
local function run_function(container, call)
  local output = container.output
  call.admitted, call.queue_ms = true, call.queue_ms + output:begin_call(call.id, call.gateway)

  local began = now()
  local reply, err = attempt(call.fn.timeout * 1000, TIMEOUT, run_exchange, container, call)
  local ended = now()
  call.run_ms = ended - began
  output:end_call(not reply, ended)
  -- No later call may read what is left of this one.
  if not (container.client:in_step() or container.hung_up) then
    container:retire(err == TIMEOUT and "timeout" or "bad_response")
  end
  if err ~= UNDELIVERED then measure(container, call, ended, not reply or call.scripts.has.call_end) end

  if container.wrappers then
    local ok, failure = task.shield(container.wrappers.after, container.wrappers, call)
    if reply and not ok then
      body.close(reply.body)
      return nil, failure
    end
  end
  return reply, err
end

---@param call fn.Call
---@return fn.Reply?, fn.Error?
function Agent:submit(call)
  local pool, err = self.pools:for_call(call)
  if not pool then return nil, err end
  local container
  container, err = pool:acquire(call)
  if not container then return nil, err end

  local scripts, reply = call.scripts, nil
  if container.paused or container.wrappers or call.detached or scripts.has.before_call then
    reply, err = attempt(math.huge, TIMEOUT, prepare, container, call)
  end
  local runs = not reply and not err
  if runs then
    reply, err = run_function(container, call)
  end
  local started_for_it = container.calls == 0 and container.ready_at >= call.began
  pool:release(container, runs and err ~= UNDELIVERED and call.run_ms + container.output.waited_ms or nil)

  -- A container that died while idle costs the call nothing. One that never worked must not be tried for ever.
  if err == UNDELIVERED and not started_for_it then
    if call.left and not call.detached then return nil, errors.cancelled end
    call.placed = call.detached
    return self:submit(call)
  end
  if reply and runs and scripts.has.after_call and not call.streaming then
    return scripts:after_call(call, reply)
  end
  return reply, err
end

---Visits every container that is not gone.
---@param visit fun(container: fn.Container)
function Agent:each_container(visit)
  for pool in pairs(self.populated) do
    for container in pairs(pool.containers) do
      visit(container)
    end
  end
end

---Has the policies asked again about every pool and idle container.
function Agent:on_reload()
  self.pools:reshape()
  self:each_container(function(container) container.changed:notify_all() end)
end

---Removes every container, for as long as the engine makes progress. No call may be under way.
---@return integer left how many it had to give up on
function Agent:close()
  self.closed = true
  self.scheduler:close()
  self.pools:close()
  self:each_container(function(container) container:retire "shutdown" end)
  local tasks, before = self.tasks, nil
  while tasks.size > 0 and tasks.size ~= before do
    before = tasks.size
    task.timeout(self.scripts.current.settings.timeouts.shutdown_removal, errors.timeout, tasks.join, tasks)
  end
  local left = tasks.size
  tasks:cancel()
  tasks:join()
  return left
end

local M = {}

---@param options fn.AgentOptions
---@return fn.Agent
function M.new(options)
  local self = setmetatable(options --[[@as fn.Agent]], Agent)
  self.info = info.node(self)
  self.ledger = core.ledger.new(self.capacity.memory, self.capacity.cpus)
  self.populated, self.updated_fns, self.waiting = {}, {}, 0
  self.start_slots = sync.semaphore(self.scripts.current.settings.agent.parallel_starts)
  self.tasks = sync.group()
  self.pools = pools.new(self)
  self.scheduler = scheduler.new(self)
  return self
end

return M
