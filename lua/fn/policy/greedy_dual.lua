-- Policies that keep idle containers until their memory is needed, and then evict those that are cheapest to
-- lose: priority = clock + frequency × start cost ÷ memory. In config.lua:
--
--   policy = require "fn.policy.greedy_dual",
local victims = require "fn.policy.victims"

---Rises to the priority of each victim, so that what was popular long ago loses to what was used since.
local clock = 0
---@type table<fn.ContainerInfo, {calls: integer, clock: number}>
local last_use = setmetatable({}, { __mode = "k" })

---The clock moves only in `evict`, so a use that is new to us happened at its present reading.
---@param container fn.ContainerInfo
---@return number
local function priority(container)
  local use = last_use[container]
  if not use or use.calls ~= container.calls then
    use = { calls = container.calls, clock = clock }
    last_use[container] = use
  end
  return use.clock + container.calls * container.start_ms / math.max(container.memory / 2 ^ 20, 1)
end

---@type fn.Policies
return {
  keep_idle = function() return math.huge end,
  evict = function(candidates, need, pool)
    for _, container in ipairs(candidates) do
      priority(container)
    end
    local chosen = victims.choose(candidates, need, pool, priority)
    for _, container in ipairs(chosen) do
      clock = math.max(clock, priority(container))
    end
    return chosen
  end,
}
