-- Internal. Output travels through the engine, so it can arrive after the reply that it preceded, and nothing in it
-- marks where a call ends. A container that prints is therefore given a moment between two calls.
local task = require "fn.task"

local now, min, max = task.now, math.min, math.max

---After this many calls in a row that printed, the next is expected to print too.
local HABIT = 2
---After this many that did not, the container is not waited for.
local SILENCE = 16
---The part of the longest wait for which output must pause to count as complete.
local PAUSE_SHARE = 0.1

---@class fn.Pacer
---@field private ended_at number|false when the latest call ended
---@field private heard_at number|false when output last came, since that call began
---@field private failed boolean that call failed
---@field private fails_silently boolean an earlier failure printed nothing
---@field private printing_calls integer in a row
---@field private silent_calls integer in a row
local Pacer = {}
Pacer.__index = Pacer

function Pacer:on_output() self.heard_at = now() end

---@param time number
---@param failed? boolean
function Pacer:on_call_end(time, failed)
  self.ended_at, self.failed = time, failed or false
end

---@private
---@param limit number
---@return number time at which the latest call's output is taken to be complete
function Pacer:complete_at(limit)
  local ended_at, pause =
    self.ended_at, --[[@as number]]
    limit * PAUSE_SHARE
  if self.heard_at then return min(max(ended_at, self.heard_at) + pause, ended_at + limit) end
  if self.printing_calls >= HABIT or self.failed and not self.fails_silently then return ended_at + limit end
  return self.silent_calls < SILENCE and ended_at + pause or 0
end

---Called before each call.
---@param limit number milliseconds from the previous call's end
---@return number waited_ms
function Pacer:await_output(limit)
  local waited = 0
  if self.ended_at then
    local due = self:complete_at(limit)
    local began = due > 0 and now() or 0
    while began + waited < due do
      task.shield(task.sleep, min(due - began - waited, limit * PAUSE_SHARE))
      due, waited = self:complete_at(limit), now() - began
    end
    if self.failed then self.fails_silently = not self.heard_at end
    if self.heard_at then
      self.printing_calls, self.silent_calls = self.printing_calls + 1, 0
    else
      self.printing_calls, self.silent_calls = 0, self.silent_calls + 1
    end
  end
  self.ended_at, self.heard_at = false, false
  return waited
end

local M = {}

---A new container is expected to print, until its first call has shown otherwise.
---@return fn.Pacer
function M.new()
  return setmetatable({
    ended_at = false,
    heard_at = false,
    failed = false,
    fails_silently = false,
    printing_calls = HABIT,
    silent_calls = SILENCE,
  }, Pacer)
end

return M
