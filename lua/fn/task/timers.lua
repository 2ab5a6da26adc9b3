-- Internal. Any number of deadlines on one libuv timer, in a binary heap.
local core = require "fn.core"
local uv = require "luv"

local now, NEVER = core.clock.now, math.huge

---@class fn.Alarm
---@field due? number
---@field ring? fun(alarm: any)
---@field slot? integer while it is set: its place in the heap, or minus its place among the young

local M = {}

---Most distant deadlines are cleared within microseconds. They wait in a list, and only survivors are sorted.
local DISTANT_MS <const>, YOUTH_MS <const> = 1000, 500
local young, young_count = {}, 0

local heap, size = {}, 0
local armed_for = NEVER
local timer = assert(uv.new_timer())
timer:unref()

---@param alarm fn.Alarm
---@param slot integer where a gap is, from which to look for the alarm's place
local function settle(alarm, slot)
  local due = alarm.due
  while slot > 1 and heap[slot >> 1].due > due do
    local parent = heap[slot >> 1]
    heap[slot], parent.slot, slot = parent, slot, slot >> 1
  end
  while slot * 2 <= size do
    local next_slot = slot * 2
    if next_slot < size and heap[next_slot + 1].due < heap[next_slot].due then next_slot = next_slot + 1 end
    local child = heap[next_slot]
    if child.due >= due then break end
    heap[slot], child.slot, slot = child, slot, next_slot
  end
  heap[slot], alarm.slot = alarm, slot
end

---Safe on an alarm that is not set. The timer stays armed: waking in vain is cheaper than arming per call.
---@param alarm fn.Alarm
function M.clear(alarm)
  local slot = alarm.slot
  if not slot then return end
  if slot < 0 then
    local youngest = young[young_count]
    young[-slot], youngest.slot = youngest, slot
    young[young_count], alarm.slot, young_count = nil, nil, young_count - 1
    return
  end
  local last = heap[size]
  heap[size], alarm.slot, size = nil, nil, size - 1
  if last ~= alarm then settle(last, slot) end
end

local on_timer

---@param due number
local function arm(due)
  armed_for = due
  uv.update_time()
  timer:start(math.ceil(math.min(math.max(due - now(), 1), 2 ^ 31)), 0, on_timer)
end

function on_timer()
  local began = now()
  local _ <close> = setmetatable({}, {
    __close = function()
      armed_for = NEVER
      if size > 0 then arm(heap[1].due) end
    end,
  })
  while size > 0 and heap[1].due <= began do
    local alarm = heap[1]
    M.clear(alarm)
    alarm.ring(alarm)
  end
end

---@param alarm fn.Alarm
local function insert(alarm)
  size = size + 1
  settle(alarm, size)
  if alarm.due < armed_for then arm(alarm.due) end
end

local coming_of_age = {
  ring = function()
    for place = 1, young_count do
      insert(young[place])
      young[place] = nil
    end
    young_count = 0
  end,
}

---Has `alarm.ring(alarm)` called from the loop in `ms` milliseconds; never, if that is math.huge.
---@param alarm fn.Alarm not set at present
---@param ms number
function M.set(alarm, ms)
  if ms < DISTANT_MS then
    alarm.due = now() + (ms > 0 and ms or 0)
    return insert(alarm)
  end
  if ms == NEVER then return end
  young_count = young_count + 1
  young[young_count], alarm.slot, alarm.due = alarm, -young_count, now() + ms
  if not coming_of_age.slot then M.set(coming_of_age, YOUTH_MS) end
end

return M
