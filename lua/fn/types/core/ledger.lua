---@meta
-- Internal. csrc/bind/ledger.c. Each pair of numbers is bytes of memory, then milli-CPUs.

---@class fn.core
---@field ledger fn.core.ledger

---@class fn.core.ledger
---@field new fun(memory: integer, cpus: integer): fn.Ledger

---@class fn.Ledger
---@field reserve fun(self, memory: integer, cpus: integer): fn.Token? nil if it does not fit
---@field free fun(self): integer, integer
---@field used fun(self): integer, integer
---@field returning fun(self): integer, integer the part of `used` that is on its way back

---Keep it: a token that is collected is released.
---@class fn.Token
---@field returning fun(self) counts it as on its way back
---@field release fun(self) safe twice
