-- Internal. TLS between an lb and its runners.
local core = require "fn.core"
local log = require "fn.log"

local M = {}

---@param files table the settings under `cluster.tls`
---@param server boolean
---@return fn.Tls|false|nil tls false if it is not wanted
---@return string? why_not
local function load(files, server)
  if not (files.certificate_file or files.key_file or files.ca_file) then return false end
  if not files.certificate_file and (server or files.key_file) then
    return nil, "cluster.tls.certificate_file (FN_GRPC_TLS_CERT) is not set, but other TLS settings are"
  end
  local tls, why = core.net.tls {
    server = server,
    certificate_file = files.certificate_file,
    key_file = files.key_file,
    ca_file = files.ca_file,
    protocol = "h2",
  }
  return tls, why and "cluster.tls: " .. why
end

---Gives `use` the certificates, if any are set: now, and each time that the returned function reads them again.
---@param files table the settings under `cluster.tls`
---@param server boolean
---@param use fun(tls: fn.Tls)
---@return fun()? reload, string? why_not
function M.follow(files, server, use)
  local function apply()
    local tls, why = load(files, server)
    if tls then use(tls) end
    return why
  end
  local why = apply()
  if why then return nil, why end
  return function()
    local fault = apply()
    if fault then log.error("the old cluster certificates stay in force", { error = fault }) end
  end
end

return M
