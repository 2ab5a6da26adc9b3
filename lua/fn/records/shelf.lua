-- Internal. Records within a budget. They stand in rows, and room is made at the old end of a row that holds at least
-- an equal share, so a busy row cannot push out the others.

---@class fn.ShelfRow
---@field key string
---@field weight integer
---@field newest fn.CallRecord|false
---@field oldest fn.CallRecord|false

---@class fn.Shelved
---@field row fn.ShelfRow|false
---@field weight integer
---@field older fn.CallRecord|false
---@field newer fn.CallRecord|false

---@class fn.Shelf
---@field rows table<string, fn.ShelfRow>
---@field weight integer
---@field private budget integer
---@field private least_weight integer what any record is charged, so that one budget bounds their number too
---@field private row_count integer
---@field private heavy? fn.ShelfRow the heaviest, when last looked at
local Shelf = {}
Shelf.__index = Shelf

---@param record fn.CallRecord
function Shelf:remove(record)
  local row = record.row --[[@as fn.ShelfRow]]
  local older, newer = record.older, record.newer
  if older then
    older.newer = newer
  else
    row.oldest = newer
  end
  if newer then
    newer.older = older
  else
    row.newest = older
  end
  record.row, row.weight, self.weight = false, row.weight - record.weight, self.weight - record.weight
  if not row.oldest then
    self.rows[row.key], self.row_count = nil, self.row_count - 1
    if self.heavy == row then self.heavy = nil end
  end
end

---@private
---@return fn.CallRecord removed
function Shelf:evict()
  local heavy = self.heavy
  if not heavy or heavy.weight * self.row_count < self.weight then
    for _, row in pairs(self.rows) do
      local excess = heavy and row.weight - heavy.weight or 1
      if excess > 0 or excess == 0 and heavy and row.oldest.id < heavy.oldest.id then heavy = row end
    end
    self.heavy = heavy
  end
  local record = assert(heavy).oldest --[[@as fn.CallRecord]]
  self:remove(record)
  return record
end

---@private
---@param row fn.ShelfRow
---@param weight integer
function Shelf:charge(row, weight)
  row.weight, self.weight = row.weight + weight, self.weight + weight
  if self.heavy and row.weight > self.heavy.weight then self.heavy = row end
end

---What `add` comes to for a busy row on a full shelf: its oldest record becomes its newest.
---@param row fn.ShelfRow of two records or more
---@return fn.CallRecord
local function rotate(row)
  local record, newest = row.oldest, row.newest
  ---@cast record fn.CallRecord
  local second = record.newer
  row.oldest, second.older = second, false
  row.newest, newest.newer, record.older, record.newer = record, record, newest, false
  return record
end

---Makes room, and returns a record for the caller to fill: if it can, one that it has just removed.
---@param key string its row
---@param bytes integer
---@return fn.CallRecord
function Shelf:add(key, bytes)
  local weight, heavy = bytes > self.least_weight and bytes or self.least_weight, self.heavy
  if heavy and heavy.key == key and self.weight + weight > self.budget then
    local oldest = heavy.oldest --[[@as fn.CallRecord]]
    if oldest.weight == weight and oldest.newer and heavy.weight * self.row_count >= self.weight then
      return rotate(heavy)
    end
  end
  local record ---@type any
  while self.weight + weight > self.budget and self.weight > 0 do
    record = self:evict()
  end
  record = record or {}
  local row = self.rows[key]
  if row then
    row.newest.newer = record
  else
    row = { key = key, weight = 0, newest = false, oldest = record }
    self.rows[key], self.row_count = row, self.row_count + 1
  end
  record.row, record.weight, record.older, record.newer, row.newest = row, weight, row.newest, false, record
  self:charge(row, weight)
  return record
end

---@param record fn.CallRecord
---@param bytes integer what it takes now
function Shelf:resize(record, bytes)
  local weight = math.max(bytes, self.least_weight)
  self:charge(record.row --[[@as fn.ShelfRow]], weight - record.weight)
  record.weight = weight
  while self.weight > self.budget do
    self:evict()
  end
end

---Visits each row from its newest record, until `visit` returns true. `visit` may remove the record that it gets.
---@param visit fun(record: fn.CallRecord): boolean?
---@param key? string only this row
---@return fn.CallRecord? found
function Shelf:search(visit, key)
  for _, row in pairs(key and { self.rows[key] } or self.rows) do
    local record = row.newest
    while record do
      if visit(record) then return record end
      record = record.older
    end
  end
end

local M = {}

---@param count integer
---@param bytes integer
---@return fn.Shelf
function M.new(count, bytes)
  local least_weight = math.max(bytes // count, 1)
  local shelf = {
    rows = {},
    row_count = 0,
    weight = 0,
    budget = math.min(least_weight * count, bytes),
    least_weight = least_weight,
  }
  return setmetatable(shelf, Shelf)
end

return M
