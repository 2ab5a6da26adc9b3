-- Puts each tenant's containers on a network of its own, where other tenants' cannot reach them.
-- A function names its tenant in the annotation example/tenant; `docker network create tenant-NAME` adds one.
local TENANT = "example/tenant"

---@type fn.ConfigFile
return {
  policy = {
    network = function(_, fn)
      local tenant = fn.annotations[TENANT]
      return tenant and "tenant-" .. tenant or nil
    end,
  },
  hooks = {
    before_change = function(change)
      if change.kind ~= "fn" or not change.new then return end
      local tenant = change.new.annotations[TENANT]
      if type(tenant) ~= "string" or not tenant:find "^[%w-]+$" then
        change:reject(400, "a function needs the annotation " .. TENANT .. ", of letters, digits and dashes")
      elseif change.old and (change.old.annotations[TENANT] or tenant) ~= tenant then
        change:reject(403, "a function cannot move to another tenant")
      end
    end,
  },
}
