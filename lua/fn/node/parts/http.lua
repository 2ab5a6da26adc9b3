-- Internal. The HTTP server. It binds first, so that a second server on this port stops before it can take the
-- first one's containers for its own leftovers.
local core = require "fn.core"
local cors = require "fn.server.cors"
local id = require "fn.id"
local request_metrics = require "fn.server.metrics"
local servers = require "fn.server"
local status = require "fn.server.status"
local uv = require "luv"

---@type fn.Part
return function(node)
  local settings = node.settings
  if not uv.fs_access(settings.body_folder, "W") then
    return nil,
      ("body_folder (FN_BODY_PATH) is %s, which is not a folder that we can write to"):format(
        settings.body_folder
      )
  end
  core.body.configure(settings.body_folder, settings.limits.body_memory, settings.limits.body_disk)

  local server = servers.new(settings)
  node.server = server
  table.insert(node.fronts, server)
  node:on_stop(function() server:close() end)
  server.guards[#server.guards + 1] = cors.guard(settings.cors)
  table.insert(server.observers, request_metrics.observe)
  server:add(status.routes())

  local addresses, why = server:listen()
  if not addresses then return nil, why end
  node.addresses = addresses
  id.set_port(tonumber(addresses[1]:match "%d+$") --[[@as integer]])
  return true
end
