-- Internal. /invoke and /t: from a request to a call.
local errors = require "fn.errors"
local headers = require "fn.headers"
local id = require "fn.id"
local patterns = require "fn.server.patterns"
local triggers = require "fn.server.triggers"

local TRIGGER_METHODS = { "GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "CONNECT", "TRACE" }

local M = {}

---@param catalog fn.Catalog
---@param calls fn.Calls
---@return fn.Route[]
function M.routes(catalog, calls)
  local finder = triggers.new(catalog)

  ---The body is read first, so that a slow client holds no container.
  ---@param request fn.Request
  ---@param app fn.App
  ---@param fn fn.Fn
  ---@param trigger fn.Trigger?
  ---@param parameters fn.Headers? those of a pattern
  ---@return fn.Reply?, fn.Error?
  local function run(request, app, fn, trigger, parameters)
    local settings = request.server.settings
    local content, err = request:read(settings.limits.request_size)
    if not content then return nil, err end
    if request.left then return nil, errors.cancelled end
    local block = patterns.without_parameters(request.headers)
    if parameters then block = block .. parameters end
    local call =
      calls:new(app, fn, request, request.method, request:origin() .. request.target, block, content)
    call.trigger, call.gateway = trigger, trigger ~= nil
    call.detached = not trigger and headers.get(request.headers, "Fn-Invoke-Type") == "detached"
    call.client_ip = request:client_ip()
    if settings.request_id_header then
      call.request_id = headers.get(request.headers, settings.request_id_header) or id.new()
    end
    request.call = call
    return calls:run(call)
  end

  local function invoke(request, fn_id)
    local fn, err = catalog:fn(fn_id)
    if not fn then return nil, err end
    local app
    app, err = catalog:app(fn.app_id)
    if not app then return nil, err end
    return run(request, app, fn)
  end

  local function call_trigger(request, app_name, source)
    local app, err = catalog:app_by_name(app_name)
    if not app then return nil, err end
    local trigger, parameters, fn
    trigger, err, parameters = finder:find(app, source or "/", request.target)
    if not trigger then return nil, err end
    fn, err = catalog:fn(trigger.fn_id)
    if not fn then return nil, err end
    return run(request, app, fn, trigger, parameters)
  end

  local routes = { { method = "POST", path = "/invoke/:fn_id", scope = "invoke", handle = invoke } }
  for _, method in ipairs(TRIGGER_METHODS) do
    routes[#routes + 1] = { method = method, path = "/t/:app_name", scope = "public", handle = call_trigger }
    routes[#routes + 1] =
      { method = method, path = "/t/:app_name/*source", scope = "public", handle = call_trigger }
  end
  return routes
end

return M
