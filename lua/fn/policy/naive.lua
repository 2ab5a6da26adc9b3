-- A `place` policy that spreads calls evenly: each round begins at a random runner.
local rotate = require "fn.policy.rotate"

---@param runners fn.RunnerInfo[] one at least
---@return fn.RunnerInfo[]
return function(runners) return rotate(runners, math.random(#runners)) end
