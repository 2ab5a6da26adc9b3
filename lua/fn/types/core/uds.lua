---@meta
-- Internal. See csrc/uds/.

---@class fn.core
---@field uds fn.core.uds

---@class fn.core.uds
---@field check fun(folder: string): true?, string?, string?
---@field probe fun(folder: string): true?, string?, string? connects and hangs up, which ends some FDKs
---@field client fun(folder: string, on_stray: function): fn.core.Client

---@class fn.core.Client
---@field send fun(self, headers: fn.Headers, gateway: boolean, ours: fn.Headers, body: string|fn.Body, head_limit: number): true?, string?, string?
---@field want fun(self, what: "some"|"all"|"end", body_limit: number?): boolean whether it is there already
---@field on_ready fun(self, done: function) for the head after `send`, and after a `want` that gave false
---@field head fun(self): integer?, string, string? the status and headers; or nil, message, code
---@field take fun(self): string|fn.Body|nil, boolean|string, string? the body so far and whether it has ended; or nil, message, code
---@field in_step fun(self): boolean every request was answered by exactly one whole reply
---@field hang_up fun(self)
---@field close fun(self)
