-- Internal. The server's own replies.
local json = require "fn.json"

local JSON = "Content-Type: application/json; charset=utf-8\r\n"

local M = {}

---@param value any
---@param status? integer
---@return fn.Reply
function M.json(value, status) return { status = status or 200, headers = JSON, body = json.encode(value) } end

---@param err fn.Error
---@return fn.Reply
function M.from_error(err)
  local body = '{"message":' .. json.encode(err.message)
  if err.hint then body = body .. ',"detail":' .. json.encode(err.hint) end
  return { status = err.status, headers = JSON .. (err.headers or ""), body = body .. "}\n" }
end

return M
