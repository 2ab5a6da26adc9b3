-- Writes of every kind to apps, fns and triggers, and what each record may be after them.
local http = require "spec.support.http"

local M = {}

local Writes = {}
Writes.__index = Writes

local GONE = "gone"

-- A writer's round: a method, a collection, and the writer's name for the record. Some records are updated
-- and others deleted, so that no write hides the loss of another kind.
local ROUND = {
  { "POST", "apps", "app" },
  { "POST", "fns", "fn" },
  { "POST", "triggers", "trigger" },
  { "PUT", "triggers", "trigger" },
  { "PUT", "fns", "fn" },
  { "PUT", "apps", "app" },
  { "POST", "triggers", "spare" },
  { "DELETE", "triggers", "spare" },
  { "POST", "fns", "spare" },
  { "DELETE", "fns", "spare" },
  { "POST", "apps", "spare" },
  { "DELETE", "apps", "spare" },
}

M.PER_ROUND = #ROUND

local function new_record(collection, name, ids, image)
  if collection == "apps" then return { name = name, config = { FILLER = ("x"):rep(2000) } } end
  if collection == "fns" then return { name = name, app_id = ids.app, image = image } end
  return { name = name, app_id = ids.app, fn_id = ids.fn, type = "http", source = "/" .. name }
end

-- Makes this writer's next write through `send(bytes)`, and returns the reply, if one came. After a failure
-- the writer begins a new round.
function Writes:next(writer, image, send)
  self.count, writer.step, writer.ids = self.count + 1, writer.step or 1, writer.ids or {}
  local method, collection, role = table.unpack(ROUND[writer.step])
  local path, state, body = "/v2/" .. collection, method == "DELETE" and GONE or "write-" .. self.count, nil
  if method ~= "DELETE" then
    body = method == "POST" and new_record(collection, state, writer.ids, image) or {}
    body.annotations = { state = state }
  end
  if method ~= "POST" then
    path = path .. "/" .. writer.ids[role]
    self.states[path][state] = true -- until it is acknowledged, it may or may not take effect
  end
  local reply = send(http.format(method, path, { json = body }))
  if not reply or reply.status >= 300 then
    writer.step = 1
    return reply
  end
  if method == "POST" then
    writer.ids[role], path = reply.json.id, path .. "/" .. reply.json.id
  end
  self.states[path], writer.step = { [state] = true }, writer.step % #ROUND + 1
  return reply
end

-- Returns a list of the acknowledged writes that the server has lost, and deletes the records.
function Writes:complaints(server)
  local found, apps = {}, {}
  for path, allowed in pairs(self.states) do
    local reply = server:request("GET", path)
    local state = reply.status == 404 and GONE or reply.status == 200 and reply.json.annotations.state
    if not allowed[state] then
      table.insert(found, ("%s should be %s, but gives %s"):format(path, next(allowed), reply.body))
    end
    if reply.status == 200 and path:find "^/v2/apps/" then table.insert(apps, path) end
  end
  for _, path in ipairs(apps) do
    server:api("DELETE", path)
  end
  self.states = {}
  return found
end

function M.new() return setmetatable({ count = 0, states = {} }, Writes) end

return M
