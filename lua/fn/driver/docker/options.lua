-- Internal. The body of a create request.
local mounts = require "fn.driver.docker.mounts"
local uv = require "luv"

local M = {}

local MIB = 1024 * 1024
local CPU_PERIOD_US, MIN_CPU_QUOTA_US = 100000, 1000
local ULIMITS = { "nofile", "memlock", "sigpending", "msgqueue" }

---@param limit? number
---@return integer? limit nil for none
local function applied(limit) return limit and limit > 0 and math.tointeger(limit) or nil end

---What every container of ours has: no health check, since the socket is the sign of health, and no log.
---@param image string
---@param command? string[]
---@param settings fn.Settings
---@return table
function M.base(image, command, settings)
  local options = {
    Image = image,
    Cmd = command and command[1] and { table.unpack(command) } or nil,
    Healthcheck = { Test = { "NONE" } },
    Labels = {},
    HostConfig = { LogConfig = { Type = "none" } },
  }
  if not settings.containers.keep_privileges then
    options.User = "1000:1000"
    options.HostConfig.CapDrop, options.HostConfig.SecurityOpt = { "all" }, { "no-new-privileges" }
  end
  return options
end

---@param host table
---@param job fn.DriverTask
---@param traits fn.docker.Traits
local function add_limits(host, job, traits)
  host.Memory, host.MemorySwap, host.PidsLimit = applied(job.memory), applied(job.memory), applied(job.pids)
  if host.Memory and traits.swappiness then host.MemorySwappiness = 0 end
  if applied(job.cpus) then
    host.CpuPeriod = CPU_PERIOD_US
    host.CpuQuota = math.max(applied(job.cpus) * CPU_PERIOD_US // 1000, MIN_CPU_QUOTA_US)
  end
  if applied(job.fs_size) then host.StorageOpt = { size = ("%dM"):format(math.ceil(job.fs_size / MIB)) } end
  local ulimits = {}
  for _, name in ipairs(ULIMITS) do
    local limit = job.ulimits and job.ulimits[name]
    if limit then ulimits[#ulimits + 1] = { Name = name, Soft = limit, Hard = limit } end
  end
  host.Ulimits = ulimits[1] and ulimits
end

---@param job fn.DriverTask
---@return string
local function tmpfs_options(job)
  local size, parts = applied(job.tmpfs_size), {}
  if size then parts[1] = size % MIB == 0 and ("size=%dm"):format(size // MIB) or ("size=%d"):format(size) end
  if applied(job.tmpfs_inodes) then parts[#parts + 1] = ("nr_inodes=%d"):format(job.tmpfs_inodes) end
  return table.concat(parts, ",")
end

---@param env? table<string, string>
---@return string[]?
local function variables(env)
  local lines = {}
  for name, value in pairs(env or {}) do
    lines[#lines + 1] = name .. "=" .. value
  end
  table.sort(lines)
  return lines[1] and lines
end

---@param syslog {url: string, tag: string}
---@return table
local function syslog_config(syslog)
  return {
    Type = "syslog",
    Config = {
      ["syslog-address"] = syslog.url:match "^%s*(.-)%s*$",
      ["syslog-facility"] = "user",
      ["syslog-format"] = "rfc5424",
      tag = syslog.tag,
    },
  }
end

---@param job fn.DriverTask
---@param network_mode? string
---@param driver {settings: fn.Settings, traits: fn.docker.Traits, mount_socket: fn.docker.Mounter}
---@return table
function M.for_task(job, network_mode, driver)
  local options = M.base(job.image, job.command, driver.settings)
  options.Env, options.WorkingDir = variables(job.env), job.work_dir
  options.AttachStdout, options.AttachStderr = job.stdout ~= nil, job.stderr ~= nil
  if job.input and job.input ~= "" then
    options.AttachStdin, options.OpenStdin, options.StdinOnce = true, true, true
  end
  if not network_mode then options.Hostname = uv.os_gethostname() end

  local host = options.HostConfig
  host.Init, host.NetworkMode = true, network_mode
  host.ReadonlyRootfs = not driver.settings.containers.writable_root
  if host.ReadonlyRootfs or applied(job.tmpfs_size) then host.Tmpfs = { ["/tmp"] = tmpfs_options(job) } end
  if job.syslog then host.LogConfig = syslog_config(job.syslog) end
  add_limits(host, job, driver.traits)
  if job.socket then driver.mount_socket(host, job.socket.folder, job.socket.mount) end
  for _, volume in ipairs(job.volumes or {}) do
    mounts.bind(host, volume.host, volume.container)
  end
  return options
end

return M
