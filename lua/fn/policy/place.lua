-- The default `place` policy: the placer that `cluster.placer` names.
local PLACERS = { naive = require "fn.policy.naive", ch = require "fn.policy.ch" }

---@param runners fn.RunnerInfo[]
---@param call table
---@param placement fn.Placement
---@return fn.RunnerInfo[]
return function(runners, call, placement) return PLACERS[placement.settings.cluster.placer](runners, call) end
