-- Internal. One call's exchange with a container, over the http-stream contract.
local body = require "fn.body"
local core = require "fn.core"
local errors = require "fn.errors"
local later = require "fn.task.later"
local replies = require "fn.reply"
local task = require "fn.task"

---How long the rest of an unwanted reply is read, to save the container.
local DRAIN_MS = 1000
---A new listener may not be accepting yet.
local REDIAL_MS, REDIALS = 10, 20
---How long a lost connection waits for news of the container's exit: briefly if its listener is still there.
local EXIT_GLANCE_MS, EXIT_WAIT_MS = 50, 10000
local ERROR_BODY_BYTES, ERROR_TEXT_BYTES = 65536, 1024

local NOT_YET = { ECONNREFUSED = true, EACCES = true }
local CLOSED = { EOF = true, ECONNRESET = true }
local OUR_FAULT = { EMFILE = true, ENFILE = true, ENOMEM = true, ENOBUFS = true }
local REPORTED = { [502] = errors.function_failed, [504] = errors.timeout }
local LATE = errors.new(504, "late")

local M = {}

---The container was dead and got none of the request, so another may have it.
M.UNDELIVERED = errors.with(errors.no_response, { detail = "no container accepted a connection" })

local deadline_second, deadline_line

---@param call fn.Call
---@return fn.Headers
local function our_headers(call)
  local second = core.clock.unix_ms() // 1000 + call.fn.timeout
  if second ~= deadline_second then
    deadline_second, deadline_line = second, os.date("!\r\nFn-Deadline: %Y-%m-%dT%H:%M:%SZ\r\n", second)
  end
  if not call.gateway then return "Fn-Call-Id: " .. call.id .. deadline_line end
  return "Fn-Intent: httprequest\r\nFn-Http-Method: "
    .. call.method
    .. "\r\nFn-Http-Request-Url: "
    .. call.url
    .. "\r\nFn-Call-Id: "
    .. call.id
    .. deadline_line
end

---@param wake function
---@param client fn.core.Client
local function on_ready(wake, client) client:on_ready(wake) end

---@param client fn.core.Client
---@param what "some"|"all"|"end"
---@param limit number?
---@return string|fn.Body|nil, boolean|string, string?
local function receive(client, what, limit)
  if not client:want(what, limit) then task.await(on_ready, client) end
  return client:take()
end

---@param container fn.Container
---@param call fn.Call
---@return true?, fn.Error?
local function send(container, call)
  local client, limit = container.client, call.scripts.settings.limits.response_header_size
  local ours, redials = our_headers(call), 0
  while true do
    local sent, why, code = client:send(call.headers, call.gateway, ours, call.body, limit)
    if sent then return true end
    if OUR_FAULT[code] then return nil, errors.internal("connecting to a function: " .. why) end
    local young = container.calls == 0 and not container.doomed and redials < REDIALS
    if code ~= "EAGAIN" and not (young and NOT_YET[code]) then
      container:retire "unreachable"
      return nil, M.UNDELIVERED
    end
    redials = redials + 1
    task.sleep(REDIAL_MS)
  end
end

---Says why a reply broke off. The usual reason, the container's exit, reaches us a little later.
---@param container fn.Container
---@param why string
---@param code string?
---@return nil, fn.Error
local function broken(container, why, code)
  if code == "E2BIG" then return nil, errors.response_head_too_large end
  if not CLOSED[code] then
    return nil,
      errors.with(errors.no_response, { detail = code == "EPROTO" and "the reply is not valid HTTP" or why })
  end
  local watcher = container.watcher
  task.timeout(EXIT_GLANCE_MS, LATE, watcher.join, watcher)
  if not watcher:ended() and not core.uds.probe(container.folder.path) then
    task.timeout(EXIT_WAIT_MS, LATE, watcher.join, watcher)
  end
  if container.exit then return nil, container:explain_exit(errors.no_response) end
  local detail = "the function closed the connection before its reply was complete" .. container:last_words()
  return nil, errors.with(errors.no_response, { detail = detail })
end

---@param client fn.core.Client
local function drain(client) task.timeout(DRAIN_MS, LATE, receive, client, "end") end

---A 502 or a 504 is the function's own report, even if its body is broken.
---@param container fn.Container
---@param err fn.Error
---@return nil, fn.Error
local function reported(container, err)
  local client = container.client
  local words, _, code = task.timeout(DRAIN_MS, LATE, receive, client, "all", ERROR_BODY_BYTES)
  if code == "EMSGSIZE" then drain(client) end
  -- One FDK hangs up after the head. It is ready for the next call all the same.
  if CLOSED[code] then container.hung_up = true end
  local detail = words and body.slice(words, 0, ERROR_TEXT_BYTES)
  body.close(words)
  return nil, errors.with(err, { detail = detail ~= "" and detail or nil })
end

---@param container fn.Container
---@param why string
---@param code string
---@return nil, fn.Error
local function failed_body(container, why, code)
  if CLOSED[code] or code == "EPROTO" or code == "E2BIG" then return broken(container, why, code) end
  drain(container.client)
  return nil, code == "EMSGSIZE" and errors.response_too_large or body.storage_error(why, code)
end

---Passes the body on as it comes, no faster than the client takes it.
---@param container fn.Container
---@param call fn.Call
---@param head fn.Reply
---@return fn.Reply?, fn.Error?
local function stream(container, call, head)
  local client, scripts = container.client, call.scripts
  local reply, err, flowing = replies.begin_stream(call, head)
  if not flowing then
    drain(client)
    return reply, err
  end
  repeat
    local piece, ended, code = receive(client, "some", scripts.settings.limits.response_size)
    if not piece then
      return failed_body(container, ended --[[@as string]], code --[[@as string]])
    end
    local _ <close> = piece ~= "" and piece or nil
    if
      piece ~= "" and not call.responder:write(piece --[[@as fn.Body]])
    then
      drain(client)
      return nil, errors.cancelled
    end
  until ended
  return reply
end

---Sends the call and reads its reply. The caller sets the deadline, and asks `is_reusable` afterwards.
---@param container fn.Container
---@param call fn.Call
---@return fn.Reply?, fn.Error?
function M.run(container, call)
  local client = container.client
  container.hung_up = false
  local sent, err = send(container, call)
  if not sent then return nil, err end
  later.catch_up() -- while the function works
  task.await(on_ready, client)

  local status, block, code = client:head()
  if not status then return broken(container, block, code) end
  if REPORTED[status] then return reported(container, REPORTED[status]) end
  if status ~= 200 then
    container:retire "bad_response"
    return nil,
      errors.with(
        errors.invalid_response,
        { detail = ("the function answered with status %d"):format(status) }
      )
  end

  local reply
  reply, err = replies.for_client(call, block)
  if not reply then
    drain(client)
    return nil, err
  end
  if replies.is_streamed(call, reply, container.pool.shape.stream) then
    return stream(container, call, reply)
  end
  local content, why
  content, why, code =
    receive(client, call.detached and "end" or "all", call.scripts.settings.limits.response_size)
  if not content then
    return failed_body(container, why --[[@as string]], code --[[@as string]])
  end
  reply.body = content
  return reply
end

---No later call may read what is left of this one.
---@param container fn.Container
---@return boolean
function M.is_reusable(container) return container.hung_up or container.client:in_step() end

return M
