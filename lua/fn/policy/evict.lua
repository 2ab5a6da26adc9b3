-- The default `evict` policy: the containers that have been idle longest go first.
local victims = require "fn.policy.victims"

---@param container fn.ContainerInfo
---@return number
local function recency(container) return -container.idle_ms end

---@param candidates fn.ContainerInfo[]
---@param need fn.Need
---@param pool fn.PoolInfo
---@return fn.ContainerInfo[]
return function(candidates, need, pool) return victims.choose(candidates, need, pool, recency) end
