-- Posts the usage of each call that ran to BILLING_URL, after the reply, and counts it in /metrics.
local backoff = require "fn.backoff"
local http = require "fn.http"
local metrics = require "fn.metrics"
local sleep = require "fn.sleep"

local URL = os.getenv "BILLING_URL" or "http://127.0.0.1:9000/usage"
local pause_after = backoff.exponential { first = "200ms", max = "30s", tries = 8 }
local billed =
  metrics.counter { name = "billed_mib_ms_total", help = "Memory times time.", labels = { "app" } }

-- A retry may deliver a record twice; the receiver can tell by call_id.
local function deliver(usage)
  for attempt = 1, math.maxinteger do
    local reply, why_not = http.post(URL, { json = usage })
    if reply and reply.status < 300 then return end
    local failure = reply and "status " .. reply.status or why_not
    sleep(pause_after(attempt) or error("usage was not delivered: " .. failure))
  end
end

---@type fn.ConfigFile
return {
  hooks = {
    call_end = function(call)
      if call.run_ms == 0 then return end
      local mib_ms = call.fn.memory * call.run_ms
      billed:with(call.app.name):add(mib_ms)
      local usage = { call_id = call.id, app = call.app.name, status = call.status, mib_ms = mib_ms }
      assert(call:defer(function() deliver(usage) end))
    end,
  },
}
