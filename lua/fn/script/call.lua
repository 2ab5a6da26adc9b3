-- Internal. A call as scripts see it: fn.HookCall. One small table, whose fields are looked up when asked for.
local arguments = require "fn.script.arguments"
local errors = require "fn.errors"
local headers = require "fn.headers"
local message = require "fn.script.message"
local nearest = require "fn.config.nearest"
local percent = require "fn.percent"
local records = require "fn.script.records"

-- The view's slots. They hold false, never nil, which would send a read to __index.
local CALL <const>, HOOK <const>, OUTCOME <const>, DEFERRED <const> = 1, 2, 3, 4

local BEFORE_SENDING = { request = true, before_call = true, names = "request and before_call" }
local BEFORE_REPLYING =
  { request = true, before_call = true, after_call = true, names = "request, before_call and after_call" }
local BEFORE_PLACING = { request = true, names = "request" }

---@param view any
---@return any never
local function refuse_use(view)
  if type(view) ~= "table" then error("a call's methods are called with a colon: call:header(name)", 0) end
  error("this call has ended: copy what you need from it while a hook runs", 0)
end

---@param view any
---@return fn.Call
local function call_of(view) return type(view) == "table" and view[CALL] or refuse_use(view) end

---@param view table
---@param method string
---@param hooks table those in which the method makes sense
---@return fn.Call
local function call_in(view, method, hooks)
  local call = call_of(view)
  if hooks[view[HOOK]] ~= true then error(("call:%s works only in %s"):format(method, hooks.names), 0) end
  return call
end

local methods = message {
  read = call_of,
  change = function(view, method) return call_in(view, method, BEFORE_SENDING) end,
  body = function(view)
    local call = call_in(view, "body", BEFORE_REPLYING)
    return call, call.scripts.settings.scripts.body_size
  end,
}

function methods:query(name)
  local query = call_of(self).url:match "%?([^#]*)" or ""
  for key, value in query:gsub("%+", " "):gmatch "([^&=]+)=?([^&]*)" do
    if percent.decode(key) == name then return percent.decode(value) end
  end
  return nil
end

function methods:reject(status, text, reply_headers)
  call_in(self, "reject", BEFORE_REPLYING)
  self[OUTCOME] = self[OUTCOME] or arguments.rejection(status, text, reply_headers)
end

function methods:respond(status, body, reply_headers)
  call_in(self, "respond", BEFORE_SENDING)
  local block = arguments.headers(reply_headers)
  body = body == nil and "" or arguments.typed("body", body, "string")
  if body ~= "" and not headers.get(block, "Content-Type") then
    block = headers.add(block, "Content-Type", "text/plain; charset=utf-8")
  end
  self[OUTCOME] = self[OUTCOME] or { status = arguments.status(status, 200), headers = block, body = body }
end

function methods:route(fn_name, app_name)
  local call = call_in(self, "route", BEFORE_PLACING)
  local catalog = call.scripts.catalog
  arguments.typed("the function's name", fn_name, "string")
  if not catalog then return nil, "this node cannot look functions up" end
  local app, fn, err = call.app, nil, nil ---@type fn.App?, fn.Fn?, fn.Error?
  if app_name ~= nil then
    app, err = catalog:app_by_name(arguments.typed("the app's name", app_name, "string"))
  end
  if app then
    fn, err = catalog:fn_by_name(app.id, fn_name)
  end
  if not (app and fn) then return nil, tostring(err) end
  call.app, call.fn = app, fn
  return true
end

function methods:defer(body)
  local call = call_of(self)
  arguments.typed("what is deferred", body, "function")
  if not call.scripts:reserve "defer" then return nil, "too many deferred functions are pending" end
  self[DEFERRED] = self[DEFERRED] or {}
  table.insert(self[DEFERRED], body)
  return true
end

---@type table<string, true|fun(call: fn.Call, view: table): any> true where the call's own field will do
local fields = {
  app = function(call) return records.view(call.app) end,
  fn = function(call) return records.view(call.fn) end,
  trigger = function(call) return records.view(call.trigger) end,
  path = function(call) return percent.decode(call.url:match "^%a+://[^/]*([^?#]*)" or "") end,
  error = function(call) return call.error and errors.with(call.error, {}) end,
  state = function(_, view) return rawset(view, "state", {}).state end,
}
for name in
  ([[id method url client_ip request_id detached created_at container_id cold status
     queue_ms pull_ms start_ms thaw_ms run_ms duration_ms cpu_ms peak_memory]]):gmatch "%S+"
do
  fields[name] = true
end

---@param key any
local function refuse_unknown(key)
  local names = {}
  for _, known in ipairs { fields, methods } do
    for name in pairs(known) do
      names[#names + 1] = name
    end
  end
  error(("a call has no field '%s'; %s"):format(key, nearest.advise(key, names, "'%s'")), 0)
end

local View = { __name = "call" }

function View:__index(key)
  local method = methods[key]
  if method then return method end
  local call, field = self[CALL] or refuse_use(self), fields[key] or refuse_unknown(key)
  if field == true then return call[key] end
  return field(call, self)
end

function View.__newindex(_, key)
  error(("call.%s cannot be set; keep your own values in call.state"):format(key), 0)
end

local M = {}

---@param call fn.Call
---@param hook? string the hook that is about to run, which decides what may be changed
---@return fn.HookCall
function M.view(call, hook)
  local view = call.script_view
  if not view then
    view = setmetatable({ call, hook or false, false, false }, View)
    call.script_view = view
  elseif hook then
    view[HOOK] = hook
  end
  return view
end

---Ends a hook's right to change the call.
---@param view table
---@return fn.Reply|fn.Error|false outcome what it asked for with `respond` or `reject`
function M.leave(view)
  local outcome = view[OUTCOME]
  view[HOOK], view[OUTCOME] = false, false
  return outcome
end

---Makes every later use of the view raise.
---@param view table
---@return function[]|false deferred
function M.finish(view)
  local deferred = view[DEFERRED]
  view[CALL], view[DEFERRED] = false, false
  rawset(view, "state", nil)
  return deferred
end

return M
