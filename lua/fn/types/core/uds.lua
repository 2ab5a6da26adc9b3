---@meta
-- Internal. See csrc/uds/.

---@class fn.core
---@field uds fn.core.uds

---@class fn.core.uds
---@field check fun(folder: string): true?, string?, string?
---@field probe fun(folder: string): true?, string?, string? connects and hangs up, which ends some FDKs
---@field client fun(folder: string, on_stray: function): fn.core.Client

---`head` and the three after it wait, and fail with `nil, message, code`. The three also say whether the body has ended.
---@class fn.core.Client
---@field send fun(self, headers: fn.Headers, body: string|fn.Body, call_id: string, timeout: integer, head_limit: number, gateway: boolean, method: string, url: string): true?, string?, string?
---@field head fun(self, gateway: boolean): integer?, string, any, string? the status, and what `headers.for_client` returns
---@field read_some fun(self, limit: number): string|fn.Body|nil, any, string?
---@field read_all fun(self, limit: number): string|fn.Body|nil, any, string?
---@field discard fun(self, limit: number?): string?, any, string?
---@field in_step fun(self): boolean every request was answered by exactly one whole reply
---@field hang_up fun(self)
---@field close fun(self)
