-- Internal. Counts calls by outcome, and measures their phases.
local metrics = require "fn.metrics"

local OUTCOMES = { timeout = "timeouts", cancelled = "canceled", busy = "server_busy" }
local MILLISECONDS = { 1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10000, 30000, 120000 }

---@param name string
---@param help string
---@return fn.Series
local function counter(name, help) return metrics.counter({ name = name, help = help }):with() end

---@param name string
---@param help string
---@return fn.Series
local function histogram(name, help)
  return metrics.histogram({ name = name, help = help, buckets = MILLISECONDS }):with()
end

---@return fun(call: fn.Call)
local function phase_recorder()
  local queue = histogram("fn_call_queue_duration", "Milliseconds that calls waited, less pulls and starts.")
  local run = histogram("fn_call_run_duration", "Milliseconds that functions took over a call.")
  local cold = histogram("fn_cold_start_duration", "Milliseconds that calls waited for a pull and a start.")
  local cold_starts = counter("fn_cold_starts_total", "Calls that waited for their container to start.")
  return function(call)
    local starting_ms = call.pull_ms + call.start_ms
    if call.container_id or call.queue_ms > 0 then queue:observe(call.queue_ms) end
    if call.admitted then run:observe(call.run_ms) end
    if starting_ms > 0 then
      cold_starts:add()
      cold:observe(starting_ms)
    end
  end
end

local M = {}

---@class fn.CallCounter: fn.CallObserver
---@field under_way fun(): integer

---@param has_containers boolean the calls run on this node, so that their phases are known
---@return fn.CallCounter
function M.observer(has_containers)
  local submitted = counter("fn_calls", "Calls that were submitted.")
  local completed = counter("fn_completed", "Calls that got a reply.")
  local failed = {
    errors = counter("fn_errors", "Calls that failed in any other way."),
    timeouts = counter("fn_timeouts", "Calls that ran out of time."),
    canceled = counter("fn_canceled", "Calls whose client left."),
    server_busy = counter("fn_server_busy", "Calls for which there was no room."),
  }
  local causes =
    metrics.counter { name = "fn_call_failures_total", help = "Calls that failed.", labels = { "cause" } }
  local record_phases = has_containers and phase_recorder()
  local under_way = 0

  return {
    under_way = function() return under_way end,
    began = function()
      under_way, submitted.value = under_way + 1, submitted.value + 1
    end,
    ended = function(call)
      under_way = under_way - 1
      if record_phases then record_phases(call) end
      local err = call.error
      if not err then return completed:add() end
      failed[OUTCOMES[err.cause] or "errors"]:add()
      causes:with(err.cause or "unknown"):add()
    end,
  }
end

return M
