-- Internal. All that shapes a function's containers, worked out once for each version of it.
local annotations = require "fn.agent.annotations"
local json = require "fn.json"
local tables = require "fn.tables"

local M = {}

---Where a container sees its socket folder.
M.SOCKET_MOUNT = "/tmp/iofs"

---@class fn.Shape
---@field app fn.App
---@field fn fn.Fn
---@field settings fn.Settings those whose caps it obeys
---@field key string equal for shapes whose calls may share containers
---@field env table<string, string>
---@field memory integer bytes to reserve, tmpfs included
---@field cpus integer
---@field tmpfs_size integer
---@field min_warm integer
---@field max_containers number
---@field start_timeout number
---@field stream boolean

---@param app fn.App
---@param fn fn.Fn
---@param settings fn.Settings
---@return fn.Shape?, fn.Error?
function M.new(app, fn, settings)
  local tuning, err = annotations.read(app.annotations, fn.annotations)
  if not tuning then return nil, err end
  local caps = settings.agent
  local env = tables.merge(app.config, fn.config, {
    FN_LISTENER = ("unix:%s/lsnr.sock"):format(M.SOCKET_MOUNT),
    FN_FORMAT = "http-stream",
    FN_APP_ID = app.id,
    FN_FN_ID = fn.id,
    FN_MEMORY = tostring(fn.memory),
    FN_TYPE = "sync",
  })
  local cpus = math.min(fn.cpus or tuning.cpus or 0, caps.max_cpus)
  local tmpfs_size =
    math.min(fn.tmpfs_size and fn.tmpfs_size << 20 or tuning.tmpfs_size or 0, caps.max_tmpfs_size)
  local max_containers = math.min(tuning.max_containers or math.huge, caps.max_containers)
  local start_timeout = tuning.start_timeout and math.min(tuning.start_timeout, caps.max_start_timeout)
  return {
    app = app,
    fn = fn,
    settings = settings,
    -- updated_at tells us of an update made on another node, after which the image may be another.
    key = json.encode {
      env,
      tables.merge(app.annotations_json, fn.annotations_json),
      { fn.image, fn.updated_at or "", app.syslog_url or "", fn.timeout, fn.idle_timeout, cpus, tmpfs_size },
    },
    env = env,
    memory = (fn.memory << 20) + tmpfs_size,
    cpus = cpus,
    tmpfs_size = tmpfs_size,
    min_warm = math.min(tuning.min_warm or 0, caps.max_warm, max_containers),
    max_containers = max_containers,
    start_timeout = start_timeout or settings.timeouts.start,
    stream = tuning.stream or false,
  }
end

return M
