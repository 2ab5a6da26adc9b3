-- Internal. Bookkeeping that can wait a moment. It is done in batches, which cost less than once per call, and
-- while a function works, where no client waits for it. Whoever reads the results flushes first.
local errors = require "fn.errors"
local task = require "fn.task"
local timers = require "fn.task.timers"

local BATCH <const>, MAX_JOBS <const>, MAX_WAIT_MS <const> = 16, 64, 50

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
  if at >= MAX_JOBS then return M.flush() end
  if at == 1 and not alarm.slot then timers.set(alarm, MAX_WAIT_MS) end
end

---Runs what is pending if that makes a batch. For a moment at which the caller is about to wait anyway.
function M.catch_up()
  if count >= BATCH then M.flush() end
end

return M
