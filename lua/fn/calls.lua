-- Internal. What every call goes through, whichever way it came in and wherever it runs.
local body = require "fn.body"
local core = require "fn.core"
local errors = require "fn.errors"
local id = require "fn.id"
local later = require "fn.task.later"
local log = require "fn.log"
local task = require "fn.task"

local now, unix_ms, new_id, logged = task.now, core.clock.unix_ms, id.new, log.enabled
local capture, call_later, close_body = errors.capture, later.call, body.close

---Runs calls: the agent on this node, or the runners behind an lb.
---@class fn.Backend
---@field submit fun(self, call: fn.Call): fn.Reply?, fn.Error?

---Told of each call. Neither function may wait or raise.
---@class fn.CallObserver
---@field prompt? boolean it is told at once; the others are told through fn.task.later
---@field began? fun(call: fn.Call)
---@field ended fun(call: fn.Call)

---@class fn.Calls
---@field backend fn.Backend
---@field scripts {current: fn.Scripts}
---@field private began? fun(call: fn.Call) this and the next three tell the observers
---@field private ended? fun(call: fn.Call)
---@field private began_later? fun(call: fn.Call)
---@field private ended_later? fun(call: fn.Call)
local Calls = {}
Calls.__index = Calls

local M = {}

---@param scripts fn.Scripts
---@param app fn.App
---@param fn fn.Fn
---@param responder fn.Responder
---@param method string
---@param url string
---@param headers fn.Headers
---@param content string|fn.Body `run` closes it
---@return fn.Call
function M.describe(scripts, app, fn, responder, method, url, headers, content)
  return {
    id = new_id(),
    app = app,
    fn = fn,
    responder = responder,
    method = method,
    url = url,
    headers = headers,
    body = content,
    scripts = scripts,
    created_at = unix_ms(),
    began = now(),
    gateway = false,
    detached = false,
    placed = false,
    cold = false,
    queue_ms = 0,
    pull_ms = 0,
    start_ms = 0,
    thaw_ms = 0,
    run_ms = 0,
    admitted = false,
  }
end

---Takes the arguments of `describe` that follow the scripts.
---@return fn.Call
function Calls:new(...) return M.describe(self.scripts.current, ...) end

---@param first fun(call: fn.Call)?
---@param second fun(call: fn.Call)?
---@return fun(call: fn.Call)?
local function both(first, second)
  if not (first and second) then return first or second end
  return function(call)
    first(call)
    return second(call)
  end
end

---@param observer fn.CallObserver
function Calls:observe(observer)
  if observer.prompt then
    self.began, self.ended = both(self.began, observer.began), both(self.ended, observer.ended)
  else
    self.began_later = both(self.began_later, observer.began)
    self.ended_later = both(self.ended_later, observer.ended)
  end
end

---@param self fn.Calls
---@param call fn.Call
---@return fn.Reply?, fn.Error?
local function process(self, call)
  if call.scripts.has.request then
    local reply, err = call.scripts:request(call)
    if reply or err then return reply, err end
  end
  return self.backend:submit(call)
end

---@param call fn.Call
---@param err fn.Error
local function log_failure(call, err)
  local routine = err.status < 500 or err == errors.too_busy or err.cause == "rejected"
  local level = routine and "debug" or err.user and "warn" or "error"
  if not log.enabled[level] then return end
  local hidden = err.cause == "function_error" and call.scripts.settings.log.hide_function_output
  log[level]("call failed", {
    call_id = call.id,
    app_id = call.app.id,
    fn_id = call.fn.id,
    image = call.fn.image,
    container_id = call.container_id,
    fn_request_id = call.request_id,
    status = err.status,
    cause = err.cause,
    error = hidden and err.message or tostring(err),
  })
end

---@param call fn.Call
---@return fn.Reply?, fn.Error?
function Calls:run(call)
  local scripts = call.scripts
  if self.began then self.began(call) end
  if self.began_later then call_later(self.began_later, call) end
  if logged.debug then
    log.debug(
      "starting call",
      { call_id = call.id, app_id = call.app.id, fn_id = call.fn.id, fn_request_id = call.request_id }
    )
  end

  local ok, reply, err = xpcall(process, capture, self, call)
  if not ok then
    reply, err = nil, reply --[[@as fn.Error]]
  end
  call.reply, call.error, call.status = reply, err, (reply or err).status
  call.placed, call.duration_ms = true, now() - call.began
  if err then log_failure(call, err) end

  if scripts.has.call_end or call.script_view then task.shield(scripts.call_end, scripts, call) end
  if self.ended then self.ended(call) end
  if self.ended_later then call_later(self.ended_later, call) end
  close_body(call.body)
  return reply, err
end

---@param backend fn.Backend
---@param scripts {current: fn.Scripts}
---@return fn.Calls
function M.new(backend, scripts) return setmetatable({ backend = backend, scripts = scripts }, Calls) end

return M
