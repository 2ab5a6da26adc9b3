-- Internal. Whether the server's addresses can be listened on.
local address = require "fn.config.address"
local core = require "fn.core"
local errors = require "fn.errors"
local json = require "fn.json"
local task = require "fn.task"
local uv = require "luv"

local ANSWER_MS = 3000
local LOOPBACKS = { ["0.0.0.0"] = "127.0.0.1", ["::"] = "::1" }
local REMEDIES = {
  EADDRINUSE = "stop the program that has it (`ss -ltnp` names it), or set another port (FN_PORT)",
  EACCES = "set a port above 1023 (FN_PORT), or give the server CAP_NET_BIND_SERVICE",
  EADDRNOTAVAIL = "set `listen` (FN_LISTEN) to an address of this host",
}

---@param ip string
---@param port integer
---@return string
local function spell(ip, port) return (ip:find ":" and "[%s]:%d" or "%s:%d"):format(ip, port) end

---@param ip string
---@param port integer
---@return string? why_not, string? code
local function try_to_listen(ip, port)
  local listener = assert(uv.new_tcp())
  local ok, why, code = listener:bind(ip, port, { ipv6only = ip:find ":" ~= nil })
  if ok then
    ok, why, code = listener:listen(1, function() end)
  end
  listener:close()
  if not ok then return why, code end
end

---@param ip string
---@param port integer
---@return boolean
local function is_served_by_fn(ip, port)
  local url = ("http://%s/version"):format(spell(LOOPBACKS[ip] or ip, port))
  local request = { method = "GET", url = url, headers = "", direct = true, max_size = 4096 }
  local function start(wake) return (core.curl.request(request, wake)) end
  local status, body = task.timeout(ANSWER_MS, errors.timeout, task.await, start)
  local about = status == 200 and json.decode(body)
  return type(about) == "table" and type(about.version) == "string"
end

---@param place fn.Address
---@param port integer
---@param settings fn.Settings
---@param findings fn.Findings
local function examine_address(place, port, settings, findings)
  local name, why, code = spell(place.ip, port), try_to_listen(place.ip, port)
  if not why then return findings:ok("port", name .. " is free") end
  if place.optional and code ~= "EADDRINUSE" then return end
  local remedy = REMEDIES[code] or REMEDIES.EADDRNOTAVAIL
  if code == "EADDRINUSE" and settings.https.certificate_file then
    findings:warn("port", name .. " is in use", "nothing, if that is this server; else " .. remedy)
  elseif code == "EADDRINUSE" and is_served_by_fn(place.ip, port) then
    findings:warn("port", "an Fn server runs on " .. name, "nothing, if that is this server; else " .. remedy)
  else
    findings:fail("port", ("cannot listen on %s: %s"):format(name, why), remedy)
  end
end

local M = {}

---@param settings fn.Settings
---@param findings fn.Findings
function M.examine(settings, findings)
  for _, text in ipairs(settings.listen) do
    for _, place in ipairs(assert(address.parse(text))) do
      examine_address(place, place.port or settings.port, settings, findings)
    end
  end
end

return M
