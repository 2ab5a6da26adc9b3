-- Answers a repeated GET from memory, for as long as the function's `Cache-Control: public, max-age=N` allows.
local kv = require "fn.kv"

---@type fn.ConfigFile
return {
  hooks = {
    request = function(call)
      if call.method ~= "GET" or call:header "Authorization" or call:header "Cookie" then return end
      -- With updated_at in the key, a new deployment starts with an empty cache.
      local key = ("reply:%s:%s:%s"):format(call.fn.id, call.fn.updated_at, call.url)
      local cached = kv.get(key)
      if cached then return call:respond(200, cached.body, cached.headers) end
      call.state.cache_key = key
    end,

    after_call = function(call, reply)
      local control = reply:header "Cache-Control" or ""
      local seconds = control:find "public" and tonumber(control:match "max%-age=(%d+)")
      if not (call.state.cache_key and seconds and reply.status == 200) then return end
      local body = not (reply:header "Vary" or reply:header "Set-Cookie") and reply:body()
      if not body then return end
      local headers = reply:headers()
      headers["X-Cache"] = { "hit" }
      kv.set(call.state.cache_key, { body = body, headers = headers }, seconds * 1000)
    end,
  },
}
