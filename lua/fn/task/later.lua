-- Internal. Bookkeeping that can wait a moment. Between two calls the processor's caches go cold, so the same
-- code costs several times less in a batch than once per call. Whoever reads the results flushes first.
local errors = require "fn.errors"
local task = require "fn.task"
local timers = require "fn.task.timers"

local MAX_JOBS <const>, MAX_WAIT_MS <const> = 256, 50

local M = {}

local jobs, subjects, count, done = {}, {}, 0, 0
local alarm = {}

local function run_jobs()
  while done < count do
    local at = done + 1
    local subject = subjects[at]
    subjects[at], done = false, at
    jobs[at](subject)
  end
end

---Runs what is pending, in order.
function M.flush()
  while done < count do
    local ok, err = xpcall(run_jobs, errors.capture)
    if not ok then
      task.on_error(err --[[@as fn.Error]])
    end
  end
  count, done = 0, 0
end

alarm.ring = M.flush

---Has `job(subject)` called soon. It must not wait.
---@generic T
---@param job fun(subject: T)
---@param subject T
function M.call(job, subject)
  local at = count + 1
  jobs[at], subjects[at], count = job, subject, at
  if at == MAX_JOBS then return M.flush() end
  if at == 1 and not alarm.slot then timers.set(alarm, MAX_WAIT_MS) end
end

return M
