-- Lets in only calls whose X-Api-Key is known, and tells the function who is calling.
--   API_KEYS="shop=KEY,mobile=KEY" fnserver --config examples/api_keys.lua
local crypto = require "fn.crypto"

-- Looking a key up by its digest takes no longer for a nearly right key than for a wrong one.
local clients = {}
for client, key in (os.getenv "API_KEYS" or ""):gmatch "([^=,]+)=([^,]+)" do
  clients[crypto.sha256(key)] = client
end

---@type fn.ConfigFile
return {
  hooks = {
    request = function(call)
      local client = clients[crypto.sha256(call:header "X-Api-Key" or "")]
      if not client then return call:reject(401, "a valid X-Api-Key is required") end
      call:set_header("X-Api-Key", nil)
      call:set_header("X-Client", client)
    end,
  },
}
