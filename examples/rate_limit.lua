-- Allows each app so many calls a minute: its annotation example/calls_per_minute, or 600.
-- The counts are in fn.kv, so a reload does not reset them.
local kv = require "fn.kv"

local DEFAULT_LIMIT = 600

---@type fn.ConfigFile
return {
  hooks = {
    request = function(call)
      local limit = tonumber(call.app.annotations["example/calls_per_minute"]) or DEFAULT_LIMIT
      local key = "rate:" .. call.app.id
      if kv.incr(key, 1, "1m") <= limit then return end
      local _, ms_left = kv.get(key)
      call:reject(429, "too many calls", { ["Retry-After"] = math.ceil((ms_left or 0) / 1000) })
    end,
  },
}
