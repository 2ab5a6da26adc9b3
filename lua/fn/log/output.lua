-- Internal. What fn.log writes, in which format, and where to.
local destinations = require "fn.log.destination"
local format = require "fn.log.format"
local metrics = require "fn.metrics"

local M = {}

local RANKS = { debug = 1, info = 2, warn = 3, error = 4 }

M.enabled = { debug = false, info = true, warn = true, error = true }

local dropped_lines = metrics.counter {
  name = "fn_log_dropped_lines_total",
  help = "Lines of the server's log that its destination could not take.",
}

local destination, render = destinations.direct, format.text
local counted, reported = 0, 0 -- of the lines that this destination has dropped

local function report_dropped()
  if counted == reported then return end
  local fields = { lines = counted - reported }
  reported = counted
  destination.write(
    render("warn", "log lines were dropped: the destination was slow or full", fields),
    "warn"
  )
end

---@param level string
---@param message any
---@param fields any
function M.write(level, message, fields)
  local dropped, keeping_up = destination.write(render(level, message, fields), level)
  if dropped > counted then
    dropped_lines:with():add(dropped - counted)
    counted = dropped
  end
  if keeping_up then report_dropped() end
end

---Sets the level and the format. Call it again after a reload.
---@param settings fn.LogSettings
function M.configure(settings)
  render = format[settings.format]
  for level, rank in pairs(RANKS) do
    M.enabled[level] = rank >= RANKS[settings.level]
  end
end

---Writes what is queued, for a few seconds at most. Later lines go straight to standard error.
function M.close()
  report_dropped()
  local closing = destination
  destination, counted, reported = destinations.direct, 0, 0
  closing.close()
end

---Configures the log and opens its destination. If that fails, it says so and uses standard error.
---@param settings fn.LogSettings
function M.open(settings)
  M.close()
  M.configure(settings)
  local opened, why = destinations.open(settings)
  destination = opened or destinations.stderr()
  if opened then return end
  M.write(
    "error",
    "cannot open the log's destination; using stderr",
    { to = settings.destination, error = why }
  )
end

return M
