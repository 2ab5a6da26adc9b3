---@meta
-- Internal. csrc/bind/datagram.c

---@class fn.core
---@field datagram fn.core.datagram

---@class fn.core.datagram
---@field connect fun(path: string): integer?, string? a descriptor of a Unix datagram socket, for luv's udp:open
