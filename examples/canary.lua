-- Sends a share of a function's calls to another function of its app, by the annotation
--   example/canary = {"fn": "checkout-v2", "percent": 10}
-- Calls with the same X-User always go the same way.
local crypto = require "fn.crypto"
local log = require "fn.log"

---@type fn.ConfigFile
return {
  hooks = {
    request = function(call)
      local canary = call.fn.annotations["example/canary"]
      if not canary then return end
      local bucket = tonumber(crypto.sha256(call:header "X-User" or call.id):sub(1, 8), 16) % 100
      if bucket >= canary.percent then return end
      local found, why_not = call:route(canary.fn)
      if not found then log.warn("the canary gets no calls", { canary = canary.fn, error = why_not }) end
    end,
    after_call = function(call, reply) reply:set_header("X-Served-By", call.fn.name) end,
  },
}
