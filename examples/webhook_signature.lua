-- Checks signatures as GitHub sends them, for each function that has WEBHOOK_SECRET in its config.
-- A forged delivery never starts a container.
local crypto = require "fn.crypto"

---@type fn.ConfigFile
return {
  scripts = { body_size = "25MiB" },
  hooks = {
    request = function(call)
      local secret = call.fn.config.WEBHOOK_SECRET
      if not secret then return end
      local body = call:body()
      if not body then return call:reject(413, "the payload is too large to verify") end
      local expected = "sha256=" .. crypto.hmac("sha256", secret, body)
      if not crypto.equal(call:header "X-Hub-Signature-256", expected) then
        call:reject(401, "bad signature")
      end
    end,
  },
}
