-- Internal. A first-in, first-out list from which any entry can leave at once.

---@class fn.QueueEntry
---@field previous? any
---@field next? any

---@class fn.Queue
---@field first? any
---@field last? any
---@field length integer
local Queue = {}
Queue.__index = Queue

---@param entry fn.QueueEntry
function Queue:push(entry)
  local last = self.last
  if last then
    last.next, entry.previous = entry, last
  else
    self.first = entry
  end
  self.last, self.length = entry, self.length + 1
end

---@param entry fn.QueueEntry one that is in the queue
function Queue:remove(entry)
  local previous, following = entry.previous, entry.next
  if previous then
    previous.next = following
  else
    self.first = following
  end
  if following then
    following.previous = previous
  else
    self.last = previous
  end
  entry.previous, entry.next, self.length = nil, nil, self.length - 1
end

local M = {}

---@return fn.Queue
function M.new() return setmetatable({ length = 0 }, Queue) end

return M
