-- Internal. An lb's view of the apps, fns and triggers, which an api node keeps.
local catalogs = require "fn.cluster.lb.catalog"

---@type fn.Part
return function(node)
  if not node.settings.cluster.api_url then return nil, "an lb needs cluster.api_url (FN_RUNNER_API_URL)" end
  local catalog = catalogs.new(node.scripts)
  node.catalog = catalog
  node:on_stop(function() catalog:close() end)
  return true
end
