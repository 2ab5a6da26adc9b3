-- Internal. The database and the management API.
local annotations = require "fn.agent.annotations"
local api = require "fn.server.api"
local stores = require "fn.store"

---@type fn.Part
return function(node)
  ---@param change fn.Change
  ---@return true?, fn.Error?
  local function before_change(change)
    if change.new and change.kind ~= "trigger" then
      local valid, err = annotations.read(change.new.annotations)
      if not valid then return nil, err end
    end
    return node.scripts.current:before_change(change)
  end

  ---@param change fn.Change
  local function after_change(change)
    for _, listener in ipairs(node.on_change) do
      listener(change)
    end
    node.scripts.current:after_change(change)
  end

  local store, err =
    stores.open(node.settings, { before_change = before_change, after_change = after_change })
  if not store then return nil, err end
  node.store, node.catalog = store, store
  node:on_stop(function() store:close() end)
  node.server:add(api.routes(store))
  return true
end
