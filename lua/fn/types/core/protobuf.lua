---@meta
-- Internal. The messages of csrc/grpc/runner.proto as tables. A map is a list of `{ key =, value = }`.

---@class fn.core
---@field protobuf fn.core.protobuf

---@class fn.core.protobuf
---@field encode fun(type: string, message: table): string
---@field decode fun(type: string, bytes: string): table? absent fields have their defaults, but messages and oneofs are nil
