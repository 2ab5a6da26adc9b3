-- Internal. The end of what one call printed.

---Short lines are joined once there are this many, since each string costs more than its text.
local MAX_PIECES = 16

---@class fn.CallLog
---@field size integer bytes held: twice the limit at most
---@field private limit integer
---@field private dropped integer bytes cut from its beginning
---@field [integer] string whole lines, less the last line break
local Log = {}
Log.__index = Log

---@private
function Log:compact()
  local text = table.concat(self --[[@as string[] ]], "\n")
  for i = #self, 2, -1 do
    self[i] = nil
  end
  if #text >= self.limit then
    local border = #text + 1 - self.limit
    -- It should begin with a whole line, and must begin with a whole character.
    local first = text:match("\n()", border)
      or text:match("^[\x80-\xbf]?[\x80-\xbf]?[\x80-\xbf]?()", border + 1)
    text, self.dropped = text:sub(first), self.dropped + first - 1
  end
  self[1], self.size = text, #text + 1
end

---@param line string
function Log:add(line)
  self[#self + 1], self.size = line, self.size + #line + 1
  if #self >= MAX_PIECES or self.size > 2 * self.limit then self:compact() end
end

---@return string text within the limit
---@return integer dropped how many bytes came before it
function Log:read()
  if self[2] or self.size > self.limit then self:compact() end
  return self[1] and self[1] .. "\n" or "", self.dropped
end

---@return fn.CallLog
function Log:copy()
  local copy = { size = self.size, limit = self.limit, dropped = self.dropped, table.unpack(self) }
  return setmetatable(copy, Log)
end

local M = {}

---@param limit integer bytes, at least 1
---@return fn.CallLog
function M.new(limit) return setmetatable({ size = 0, limit = limit, dropped = 0 }, Log) end

return M
