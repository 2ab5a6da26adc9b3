-- Internal. Describes the probes.
local describe = require "fn.server.openapi.describe"

local VERDICT = { type = "string", enum = { "ok", "failing" } }
local HEALTH = {
  type = "object",
  required = { "status", "checks" },
  properties = {
    status = { type = "string", enum = { "ok", "failing", "stopping" } },
    checks = {
      type = "object",
      properties = { engine = VERDICT, database = VERDICT, runners = VERDICT, api = VERDICT },
    },
  },
}

local operations = {}

---@param path string
---@param name string
---@param summary string
---@param failure string what a 503 means
local function add_probe(path, name, summary, failure)
  local success = "Every check passes."
  operations["GET " .. path] = {
    operationId = "get" .. name,
    summary = summary,
    responses = { ["200"] = describe.json(success, HEALTH), ["503"] = describe.json(failure, HEALTH) },
  }
  operations["HEAD " .. path] = {
    operationId = "head" .. name,
    summary = summary,
    responses = { ["200"] = { description = success }, ["503"] = { description = failure } },
  }
end

add_probe("/healthz", "Health", "Check what this node depends on", "A check fails.")
add_probe(
  "/readyz",
  "Readiness",
  "Check that this node takes calls",
  "A check fails, or it is shutting down."
)

---@type fn.RouteGroup
return { tag = "server", operations = operations }
