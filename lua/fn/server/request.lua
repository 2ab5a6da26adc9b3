-- Internal. One HTTP request: reading its body and sending its reply.
local body = require "fn.body"
local cors = require "fn.server.cors"
local errors = require "fn.errors"
local task = require "fn.task"
local url = require "fn.server.url"

local READ_ERRORS = {
  EMSGSIZE = errors.request_too_large,
  ETIMEDOUT = errors.new(408, "Timed out reading the request"),
  EPROTO = errors.new(400, "Malformed request body"),
  ENOTCONN = errors.cancelled,
}

---@class fn.Request: fn.Responder
---@field server fn.Server
---@field connection? fn.core.Connection nil once it has been answered
---@field declared_size integer its Content-Length, or -1
---@field peer? string the address at the other end
---@field host string
---@field began number
---@field ended number once it has been answered, like the next two
---@field reply fn.Reply
---@field error? fn.Error
---@field waited? boolean its body came after its head
---@field route? fn.Route
---@field call? fn.Call
---@field task? fn.Task
---@field left? boolean the client has gone
---@field status? integer of the reply, once that has begun
---@field allowed_origin? string
---@field forwarded_origin? string what a trusted proxy says, as is the next
---@field forwarded_ip? string
local Request = {}
Request.__index = Request

---@param wake function
---@param connection fn.core.Connection
local function on_ready(wake, connection) connection:on_ready(wake) end

---@return table<string, string>
function Request:query() return url.query(self.target) end

---@return string origin the scheme and host that the client used
function Request:origin() return self.forwarded_origin or self.server.scheme .. "://" .. self.host end

---@return string
function Request:base_url() return self.server.settings.public_url or self:origin() end

---@return string?
function Request:client_ip() return self.forwarded_ip or self.peer end

---Waits for the whole body. The caller closes it.
---@param limit number
---@return string|fn.Body|nil, fn.Error?
function Request:read(limit)
  local connection = self.connection --[[@as fn.core.Connection]]
  local content, why, code = connection:read_body(limit)
  if content == false then
    self.waited = true
    content, why, code = task.await(on_ready, connection)
    if content then
      content, why, code = connection:read_body(limit)
    end
  end
  if content then return content end
  return nil, READ_ERRORS[code] or body.storage_error(why --[[@as string]], code --[[@as string]])
end

---@return string?, fn.Error?
function Request:text()
  local limits = self.server.settings.limits
  local limit = math.min(limits.api_body_size, limits.request_size)
  local content, err = self:read(limit)
  if err and err == errors.request_too_large then
    return nil, errors.with(err, { hint = ("a management request may have %d bytes at most"):format(limit) })
  end
  if not content then return nil, err end
  local _ <close> = type(content) == "userdata" and content or nil
  return body.text(content, limit)
end

---@param reply fn.Reply
---@return fn.Headers
function Request:reply_headers(reply)
  local block = reply.headers
  if self.allowed_origin then block = cors.allow(block, self.allowed_origin) end
  local call = self.call
  if call and call.error ~= errors.cannot_fit then block = block .. "Fn-Call-Id: " .. call.id .. "\r\n" end
  return block
end

---Gives the connection up: it may carry another request from now on.
---@return fn.core.Connection
function Request:release()
  local connection = self.connection --[[@as fn.core.Connection]]
  self.connection, self.server.answering[connection] = nil, nil
  return connection
end

---Sends the reply, or ends the streamed one. Does nothing if the client has its answer already.
---@param reply fn.Reply
function Request:answer(reply)
  if not self.connection then return end
  if self.status then
    -- A failure in the middle of a stream must not look like its end.
    local connection = self:release()
    if not (reply.streamed and connection:end_stream()) then connection:close() end
    return
  end
  local connection = self:release()
  self.status = reply.status
  connection:respond(reply.status, self:reply_headers(reply), reply.body)
end

function Request:accept() self:answer { status = 202, headers = "" } end

---@param reply fn.Reply
function Request:open(_, reply)
  self.status = reply.status
  local connection = self.connection --[[@as fn.core.Connection]]
  if connection:open_stream(reply.status, self:reply_headers(reply)) == false then
    task.await(on_ready, connection)
  end
  if reply.bodiless then self:answer(reply) end
end

---@param piece fn.Body
---@return boolean
function Request:write(piece)
  local connection = self.connection --[[@as fn.core.Connection]]
  local written = connection:write(piece)
  if written == false then written = task.await(on_ready, connection) end
  return written == true
end

---The client has gone. A call that has no container yet is dropped; all else runs to its end.
function Request:leave()
  self.left = true
  local call = self.call
  if not call then return end
  call.left = true
  if not call.placed then self.task:cancel(errors.cancelled) end
end

---Its task has ended.
function Request:__close()
  local server = self.server
  if self.connection then self:release():close() end
  server.requests[self] = nil
  if server.draining then server.draining:notify_all() end
end

return Request
