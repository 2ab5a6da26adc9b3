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

local now = task.now

---@class fn.AgentOptions
---@field scripts {current: fn.Scripts}
---@field driver fn.Driver
---@field task_limits table the fields of fn.DriverTask that settings decide
---@field capacity fn.Capacity
---@field cpu_load fun(): number
---@field folders fn.Folders
---@field outputs fn.Outputs
---@field on_transition fun(container: fn.Container, previous: string?)[] must not wait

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

---@param container fn.Container
---@param call fn.Call
local function read_usage(container, call)
  local cpu_ms, peak_memory = container.handle:usage()
  if not cpu_ms then return end
  call.cpu_ms, call.peak_memory, container.cpu_ms =
    math.max(cpu_ms - (container.cpu_ms or 0), 0), peak_memory, cpu_ms
end

---@param container fn.Container
---@param call fn.Call
---@return fn.Reply?, fn.Error?
local function run_function(container, call)
  local output = container.output --[[@as fn.OutputStream]]
  output:begin_call(call.id)
  call.queue_ms = call.queue_ms + output.waited_ms
  local began = now()
  local ok, reply, err = xpcall(
    task.timeout,
    errors.capture,
    call.fn.timeout * 1000,
    errors.timeout,
    exchange.run,
    container,
    call
  )
  output:end_call(not (ok and reply))
  if not ok then
    reply, err = nil, reply --[[@as fn.Error]]
  end
  call.run_ms = now() - began
  if not exchange.is_reusable(container) then
    container:retire(err == errors.timeout and "timeout" or "bad_response")
  end
  if err ~= exchange.UNDELIVERED then read_usage(container, call) end
  return reply, err
end

---Everything that happens while the call has the container.
---@param container fn.Container
---@param call fn.Call
---@return fn.Reply?, fn.Error?, boolean? ran whether the function got the call
local function use(container, call)
  if container.paused then
    local began = now()
    local thawed = container:thaw()
    call.thaw_ms = now() - began
    if not thawed then return nil, exchange.UNDELIVERED end
  end

  local first_try, scripts = not call.admitted, call.scripts
  if first_try and scripts.has.before_call then
    local answer, refusal = scripts:before_call(call)
    if answer or refusal then return answer, refusal end
  end
  local lifecycle = container.handle.task.lifecycle --[[@as fn.Lifecycle]]
  local ok, err = lifecycle:before(call)
  if not ok then return nil, err end
  call.admitted = true
  if first_try and call.detached then call.responder:accept(call) end

  local reply
  reply, err = run_function(container, call)
  local after_ok, after_err = task.shield(lifecycle.after, lifecycle, call)
  if reply and not after_ok then
    body.close(reply.body)
    return nil, after_err, true
  end
  return reply, err, err ~= exchange.UNDELIVERED
end

---@param call fn.Call
---@return fn.Reply?, fn.Error?
function Agent:submit(call)
  local pool, err = self.pools:for_call(call)
  if not pool then return nil, err end

  local reply, ran
  repeat
    local container
    container, err = pool:acquire(call)
    if not container then return nil, err end
    local started_for_it = container.ready_at >= call.began and container.calls == 0

    local ok
    ok, reply, err, ran = xpcall(use, errors.capture, container, call)
    pool:release(container, ran and call.run_ms + container.output.waited_ms or nil)
    if not ok then
      return nil, reply --[[@as fn.Error]]
    end
    -- A container that died while idle costs the call nothing. One that never worked must not be tried for ever.
    local again = err == exchange.UNDELIVERED and not started_for_it
    if again and not call.detached then
      if call.left then return nil, errors.cancelled end
      call.placed = false
    end
  until not again

  if reply and ran and call.scripts.has.after_call and not call.streaming then
    return call.scripts:after_call(call, reply)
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
