-- The default `place_retry` policy: no runner took the call, so pause a little longer after each round.
local backoff = require "fn.backoff"

local pause_after = backoff.exponential { first = 10, max = 500, tries = math.huge }

---@param placement fn.Placement
---@return number|false ms
return function(placement) return pause_after(placement.round) end
