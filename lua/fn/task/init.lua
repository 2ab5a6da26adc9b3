-- Internal. Tasks: coroutines on the event loop whose every wait can be cancelled and given a deadline.
--
-- A task runs inside a chain of scopes. Once a scope has an error (it was cancelled, or its time is up),
-- every wait inside it raises that error, up to the nearest shield. A task is never resumed from inside
-- another: it joins a queue, so code between two waits runs without interruption.
local core = require "fn.core"
local errors = require "fn.errors"
local timers = require "fn.task.timers"
local uv = require "luv"

local resume, yield, running = coroutine.resume, coroutine.yield, coroutine.running
local can_yield, capture, xpcall, setmetatable = coroutine.isyieldable, errors.capture, xpcall, setmetatable
local set_alarm, clear_alarm = timers.set, timers.clear
local pack, unpack = table.pack, table.unpack

---@class fn.Scope: fn.Alarm
---@field parent? fn.Scope
---@field err? any
---@field shield? boolean
---@field task? fn.Task
---@field on_expiry? any

---@class fn.Task: fn.Scope
---@field package scope fn.Scope the innermost
---@field package thread? thread nil once it has ended
---@field package wake? function set while it waits
---@field package abandon? function|{cancel: function}
---@field package joiners? table<function, boolean>
local Task = {}
Task.__index = Task

local M = {}

---Monotonic milliseconds, with a fraction.
M.now = core.clock.now

---Receives what a task raised, other than its own cancellation.
---@type fun(err: fn.Error)
M.on_error = function(err) io.stderr:write("fnserver: ", tostring(err), "\n") end

local MAX_SPARE_THREADS = 64
local spare_threads, spare_count = {}, 0
local queue, first, last = {}, 1, 0 -- tasks that are ready, each followed by the values to resume it with
local current ---@type fn.Task?
local alive = 0
local unarmed, unarmed_in ---@type fn.LazyLimit?, fn.Scope? a lazy timeout that has not waited yet, and where it began

---@param task fn.Task
---@param ... any
local function step(task, ...)
  current = task
  local ok, failure = resume(task.thread, ...)
  current = nil
  if not ok then M.on_error(errors.internal(failure)) end
end

---@param task fn.Task
---@param ... any
local function schedule(task, ...)
  if current then
    queue[last + 1], queue[last + 2], last = task, pack(...), last + 2
    return
  end
  step(task, ...)
  if last == 0 then return end
  while first < last do
    local ready, values = queue[first], queue[first + 1]
    queue[first], queue[first + 1], first = nil, nil, first + 2
    step(ready, unpack(values, 1, values.n))
  end
  first, last = 1, 0
end

---@param task fn.Task
---@param body function
---@param ... any
local function run_task(task, body, ...)
  local ok, err = xpcall(body, capture, ...)
  if not ok and err ~= task.err then M.on_error(err) end
  alive, task.thread = alive - 1, nil
  if task.joiners then
    for wake in pairs(task.joiners) do
      wake()
    end
  end
end

local function work(...)
  local thread = running()
  run_task(...)
  while spare_count < MAX_SPARE_THREADS do
    spare_count = spare_count + 1
    spare_threads[spare_count] = thread
    run_task(yield())
  end
end

---Starts `body(...)` as a task: at once from a callback, else as soon as the current task waits.
---@param body function
---@param ... any
---@return fn.Task
function M.spawn(body, ...)
  local thread = spare_threads[spare_count]
  if thread then
    spare_threads[spare_count], spare_count = nil, spare_count - 1
  else
    thread = coroutine.create(work)
  end
  local task = setmetatable({ thread = thread, scope = false, wake = false, abandon = false }, Task)
  task.scope, alive = task, alive + 1
  schedule(task, task, body, ...)
  return task
end

---@return fn.Task?
function M.current() return current end

---@return integer count of tasks that have not ended
function M.count() return alive end

---@param scope fn.Scope?
---@return any
local function pending_error(scope)
  local err
  while scope do
    err = scope.err or err -- the outermost wins, so that an inner timeout cannot swallow it
    if scope.shield then break end
    scope = scope.parent
  end
  return err
end

---@param task fn.Task
local function interrupt(task)
  local err = task.wake and pending_error(task.scope)
  if not err then return end
  local abandon = task.abandon
  task.wake, task.abandon = nil, nil
  if type(abandon) == "function" then
    abandon()
  elseif abandon then
    abandon:cancel()
  end
  schedule(task, false, err)
end

---Makes the task's present and future waits raise `err`, except those under a shield. The first error stays.
---@param err? fn.Error
function Task:cancel(err)
  self.err = self.err or err or errors.cancelled
  interrupt(self)
end

---@return boolean
function Task:ended() return self.thread == nil end

---@return boolean
function M.can_wait() return current ~= nil and current.thread == running() and can_yield() end

---Raises the error that the next wait would raise, if any.
function M.check()
  local err = current and pending_error(current.scope)
  if err then error(err, 0) end
end

---@param scope fn.Scope
local function expire(scope)
  scope.err = scope.on_expiry
  interrupt(scope.task)
end

---Puts the lazy timeout's scope outside those that were entered since it began.
---@param task fn.Task
---@param limit fn.LazyLimit
local function arm_lazy_timeout(task, limit)
  local scope = { parent = unarmed_in, task = task, on_expiry = limit.err, ring = expire }
  local inner, link = task, "scope" ---@type table, string
  while inner[link] ~= unarmed_in do
    inner, link = inner[link], "parent"
  end
  inner[link], unarmed, unarmed_in = scope, nil, nil
  set_alarm(scope, limit.ms)
end

local function resumed(ok, ...)
  if not ok then error((...), 0) end
  return ...
end

---Calls `start(wake, ...)`, waits until `wake` is called, and returns what it was given. `start` may return
---a function, or an object with a `cancel` method, that abandons the operation when the wait is interrupted.
---A late or second `wake` does nothing and returns false.
---@param start fun(wake: (fun(...): boolean), ...): (function|{cancel: function}|nil)
---@param ... any
---@return any ...
function M.await(start, ...)
  local task = current --[[@as fn.Task]]
  if not task or task.thread ~= running() or not can_yield() then
    error("cannot wait here: only a task can, and not inside a coroutine, a require or a callback", 2)
  end
  local err = pending_error(task.scope)
  if err then error(err, 0) end
  if unarmed then arm_lazy_timeout(task, unarmed) end
  local function wake(...)
    if task.wake ~= wake then return false end
    task.wake, task.abandon = nil, nil
    schedule(task, true, ...)
    return true
  end
  task.wake = wake
  local abandon = start(wake, ...)
  if task.wake then task.abandon = abandon end
  return resumed(yield())
end

---Waits until the task has ended.
function Task:join()
  if not self.thread then return end
  self.joiners = self.joiners or {}
  M.await(function(wake)
    self.joiners[wake] = true
    return function() self.joiners[wake] = nil end
  end)
end

---Calls `callback` from the loop in `ms`. It must not wait.
---@param ms number
---@param callback fun()
---@return fun() cancel
function M.after(ms, callback)
  local alarm = { ring = function() callback() end }
  set_alarm(alarm, ms)
  return function() clear_alarm(alarm) end
end

local function start_sleep(wake, ms) return M.after(ms, wake) end

---@param ms number
function M.sleep(ms) M.await(start_sleep, ms) end

---@param task fn.Task
---@param scope fn.Scope
local function leave(task, scope, ok, ...)
  task.scope = scope.parent
  if scope.slot then clear_alarm(scope) end
  if ok then return ... end
  local raised = ...
  if raised == scope.err and raised ~= pending_error(task.scope) then return nil, raised end
  error(raised, 0)
end

---Returns what `body(...)` returns; or `nil, err` if it is still waiting after `ms`.
---@param ms number math.huge for no limit
---@param err fn.Error
---@param body function
---@param ... any
---@return any ...
function M.timeout(ms, err, body, ...)
  local task = current or error "timeout needs a task"
  local scope = { parent = task.scope, task = task, on_expiry = err, ring = expire, due = 0, slot = false }
  task.scope = scope
  set_alarm(scope, ms)
  return leave(task, scope, xpcall(body, capture, ...))
end

---Like `timeout`, for a body that returns `result, err`, but whatever is raised is returned as `nil, err` too.
---@param ms number
---@param err fn.Error
---@param body function
---@param ... any
---@return any result, fn.Error?
function M.attempt(ms, err, body, ...)
  local task = current or error "attempt needs a task"
  local scope = { parent = task.scope, task = task, on_expiry = err, ring = expire, due = 0, slot = false }
  task.scope = scope
  set_alarm(scope, ms)
  local ok, result, failure = xpcall(body, capture, ...)
  task.scope = scope.parent
  clear_alarm(scope)
  if ok then return result, failure end
  return nil, result
end

---@alias fn.LazyLimit {ms: number, err: fn.Error}

---A timeout that costs next to nothing until the first wait, from which it counts. Waits raise `limit.err`.
---@param limit fn.LazyLimit
---@param body function must not raise
---@param ... any
---@return any, any results the first two
function M.lazy_timeout(limit, body, ...)
  if unarmed then return body(...) end -- the outer one is the limit
  local task = current --[[@as fn.Task]]
  local outer = task.scope
  unarmed, unarmed_in = limit, outer
  local first_result, second_result = body(...)
  if not unarmed then clear_alarm(task.scope) end
  task.scope, unarmed, unarmed_in = outer, nil, nil
  return first_result, second_result
end

---Runs `body(...)` out of reach of cancellation and of outer timeouts. Timeouts set inside it apply.
---@param body function
---@param ... any
---@return any ...
function M.shield(body, ...)
  local task = assert(current, "shield needs a task")
  local scope = { parent = task.scope, shield = true }
  task.scope = scope
  return leave(task, scope, xpcall(body, capture, ...))
end

local Deferred = { __close = function(deferred) M.shield(deferred[1]) end }

---For `local _ <close> = task.defer(cleanup)`: runs `cleanup` under a shield however the block ends.
---@param cleanup function may wait
---@return table
function M.defer(cleanup) return setmetatable({ cleanup }, Deferred) end

---Runs the loop until `body(...)` has ended as a task. Returns its results, or raises its error.
---@param body function
---@param ... any
---@return any ...
function M.run(body, ...)
  assert(not current, "task.run cannot be nested")
  local keep_alive = assert(uv.new_timer())
  keep_alive:start(1 << 40, 0, function() end)
  local results
  M.spawn(function(...)
    results = pack(xpcall(body, capture, ...))
    uv.stop()
  end, ...)
  repeat
    uv.run()
  until results
  keep_alive:close()
  uv.run "nowait"
  return resumed(unpack(results, 1, results.n))
end

return M
