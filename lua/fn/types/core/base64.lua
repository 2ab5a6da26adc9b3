---@meta
-- Internal. csrc/bind/base64.c.

---@class fn.core
---@field base64 fn.core.base64

---@class fn.core.base64
---@field encode fun(bytes: string, url_safe?: boolean): string
---@field decode fun(text: string): string?
