-- After five failures in a row, refuses a function's calls for 30 seconds. Then one call is let through:
-- if it succeeds the circuit closes, and otherwise it stays open for another 30 seconds.
local kv = require "fn.kv"

local FAILURES, PAUSE = 5, "30s"

---@type fn.ConfigFile
return {
  hooks = {
    request = function(call)
      if (kv.get("failures:" .. call.fn.id) or 0) < FAILURES then return end
      local open, ms_left = kv.get("open:" .. call.fn.id)
      if open then
        return call:reject(503, "the function keeps failing", { ["Retry-After"] = math.ceil(ms_left / 1000) })
      end
      kv.set("open:" .. call.fn.id, true, PAUSE) -- this call is the trial
    end,

    call_end = function(call)
      if not call.error then
        kv.set("failures:" .. call.fn.id, nil)
      elseif call.error.user and kv.incr("failures:" .. call.fn.id) >= FAILURES then
        kv.set("open:" .. call.fn.id, true, PAUSE)
      end
    end,
  },
}
