---@meta

---@class fn.core
---@field json fn.core.json

---@class fn.core.json
---@field encode fun(value: any): string
---@field decode fun(text: string): any, string?
---@field compact fun(text: string): string?, string? the value as it is spelled, less its white space
---@field members fun(text: string, max_depth: integer?): string[]?, string? an object's name, compact value, name, ... in order
---@field null lightuserdata
---@field array_mark table the metatable of arrays
---@field raw_mark table the metatable of `{ text }`, which is written as it is
