---@meta
-- Internal.

---@class fn.core
---@field log fn.core.log

---@class fn.core.log
---@field plain_fields fun(fields: table): string? " a=1 b=2", if all are short strings that need no quotes
---@field writer fun(fd: integer, capacity: integer): fn.core.LogWriter?, string? writes to a duplicate of `fd`

---Lines that do not fit in its queue of `capacity` bytes, or that cannot be written, are dropped.
---@class fn.core.LogWriter
---@field add fun(self, line: string): integer, boolean the lines dropped so far, and whether it is keeping up
---@field flush fun(self, ms: integer): boolean blocks until all is written; false if time ran out
---@field close fun(self)
