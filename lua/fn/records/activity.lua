-- Internal. Counts calls for the status page: by interval for the node, and in total for each function.
local core = require "fn.core"

local histograms, observe = core.histogram, core.histogram.observe

local INTERVAL_MS <const>, INTERVALS <const> = 5000, 120
---Latencies are counted in bins that each end a tenth above the one before, from 0.05 ms to over an hour.
local LEAST_MS, GROWTH, BINS = 0.05, 1.1, 192
local BOUNDS = {}
for bin = 1, BINS - 1 do
  BOUNDS[bin] = LEAST_MS * GROWTH ^ bin
end
local MAX_FUNCTIONS = 1000

---@class fn.Interval
---@field calls integer
---@field failures integer
---@field p50_ms? number
---@field p99_ms? number

---@class fn.Tally
---@field app_id string
---@field app_name? string
---@field name? string
---@field calls integer
---@field failures integer
---@field total_ms number
---@field called_at integer

---@class fn.Activity
---@field tallies table<string, fn.Tally> by function
---@field calls integer
---@field failures integer
---@field private tally_count integer
---@field private past table<integer, fn.Interval> by number
---@field private number integer of the open interval, counted from the Unix epoch
---@field private open fn.Interval
---@field private bins fn.core.Histogram of the open interval
local Activity = {}
Activity.__index = Activity

---@param totals integer[] how many calls are in each bin and those before it
---@param share number
---@return number? ms
local function percentile(totals, share)
  local rank = math.ceil(totals[BINS] * share)
  for bin = 1, rank > 0 and BINS or 0 do
    if totals[bin] >= rank then return LEAST_MS * GROWTH ^ (bin - 0.5) end
  end
end

---@private
function Activity:summarize()
  local open, totals = self.open, histograms.read(self.bins)
  open.calls, open.p50_ms, open.p99_ms = totals[BINS], percentile(totals, 0.5), percentile(totals, 0.99)
end

---@private
---@param number integer
function Activity:advance(number)
  self:summarize()
  self.past[self.number], self.open, self.number = self.open, { calls = 0, failures = 0 }, number
  for earlier in pairs(self.past) do
    if earlier <= number - INTERVALS or earlier >= number then self.past[earlier] = nil end
  end
  self.bins = histograms.new(BOUNDS)
end

---@param fn_id string
function Activity:forget(fn_id)
  if self.tallies[fn_id] then
    self.tallies[fn_id], self.tally_count = nil, self.tally_count - 1
  end
end

---Forgets the half of the functions that have gone longest without a call.
---@private
function Activity:thin_out()
  local tallies, ids = self.tallies, {}
  for fn_id in pairs(tallies) do
    ids[#ids + 1] = fn_id
  end
  table.sort(ids, function(a, b) return tallies[a].called_at < tallies[b].called_at end)
  for i = 1, #ids // 2 do
    self:forget(ids[i])
  end
end

---@private
---@param call fn.Call
---@return fn.Tally
function Activity:new_tally(call)
  if self.tally_count >= MAX_FUNCTIONS then self:thin_out() end
  local tally = { app_id = call.app.id, app_name = call.app.name, name = call.fn.name }
  tally.calls, tally.failures, tally.total_ms, tally.called_at = 0, 0, 0, 0
  self.tallies[call.fn.id], self.tally_count = tally, self.tally_count + 1
  return tally
end

---@param call fn.Call that has ended
function Activity:count(call)
  local ms = call.duration_ms --[[@as number]]
  local number = (call.created_at + ms) // INTERVAL_MS
  -- A call that is a little late joins the open interval; a clock that was set back opens another.
  if number ~= self.number and (number > self.number or number < self.number - INTERVALS) then
    self:advance(math.ceil(number))
  end
  observe(self.bins, ms)
  local tally = self.tallies[call.fn.id] or self:new_tally(call)
  self.calls, tally.calls, tally.total_ms, tally.called_at =
    self.calls + 1, tally.calls + 1, tally.total_ms + ms, call.created_at
  if call.error then
    self.open.failures, tally.failures, self.failures =
      self.open.failures + 1, tally.failures + 1, self.failures + 1
  end
end

---@param unix_ms integer
---@return fn.Interval[] intervals the oldest first; the last is still open
---@return integer interval_ms
---@return integer begins_at Unix milliseconds
function Activity:history(unix_ms)
  local last, intervals, empty = unix_ms // INTERVAL_MS, {}, { calls = 0, failures = 0 }
  self:summarize()
  for number = last - INTERVALS + 1, last do
    intervals[#intervals + 1] = number == self.number and self.open or self.past[number] or empty
  end
  return intervals, INTERVAL_MS, (last - INTERVALS + 1) * INTERVAL_MS
end

local M = {}

---@return fn.Activity
function M.new()
  local activity = {
    tallies = {},
    tally_count = 0,
    calls = 0,
    failures = 0,
    past = {},
    number = 0,
    bins = histograms.new(BOUNDS),
  }
  activity.open = { calls = 0, failures = 0 }
  return setmetatable(activity, Activity)
end

return M
