-- Internal. Any number of deadlines on one libuv timer, in a binary heap.
local core = require "fn.core"
local uv = require "luv"

local now = core.clock.now

---@class fn.Alarm
---@field due? number
---@field ring? fun(alarm: any)
---@field slot? integer its place in the heap, while it is set

local M = {}

local heap, size = {}, 0
local armed_for = math.huge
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
      armed_for = math.huge
      if size > 0 then arm(heap[1].due) end
    end,
  })
  while size > 0 and heap[1].due <= began do
    local alarm = heap[1]
    M.clear(alarm)
    alarm.ring(alarm)
  end
end

---Has `alarm.ring(alarm)` called from the loop in `ms` milliseconds; never, if that is math.huge.
---@param alarm fn.Alarm not set at present
---@param ms number
function M.set(alarm, ms)
  if ms == math.huge then return end
  local due = now() + (ms > 0 and ms or 0)
  alarm.due, size = due, size + 1
  settle(alarm, size)
  if due < armed_for then arm(due) end
end

return M
