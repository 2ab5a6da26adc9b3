---@meta
-- Internal.

---@class fn.core
---@field body fn.core.body

---@class fn.core.body
---@field configure fun(folder: string, memory_limit: number, disk_limit: number, heads_limit: number)
---@field used fun(): integer, integer bytes in memory and on disk

---Bytes that stay outside Lua, in memory or in a file.
---@class fn.Body
---@field size fun(self): integer
---@field slice fun(self, offset: number, size: number, done: function?): string? nil if in a file: `done` then gets them
---@field close fun(self)
