-- The config.lua of a server on trial: the JSON in overrides.json, and hooks that keep a journal.
local json = require "fn.json"

local folder = os.getenv "HOME"
local file <close> = assert(io.open(folder .. "/overrides.json"))
local overrides = assert(json.decode(file:read "a"))
local config = overrides.settings

-- Opened beforehand and written at once, so that neither a lack of descriptors nor SIGKILL loses a line.
local journal = assert(io.open(folder .. "/journal", "a"))
journal:setvbuf "line"

config.hooks = {
  request = function(call) journal:write(("began %s %s\n"):format(call.id, call:header "X-Tag")) end,
  call_end = function(call) journal:write(("ended %s %d\n"):format(call.id, call.status)) end,
  container_create = function(_, options)
    options.HostConfig.Binds = options.HostConfig.Binds or {}
    table.insert(options.HostConfig.Binds, folder .. "/notes:/notes")
  end,
  stop = function()
    journal:close()
    collectgarbage() -- so that the heap's size means something after a reload
  end,
}

config.policy = {
  keep_idle = function() return overrides.keep_idle or math.huge end,
  freeze = function(container)
    if container.fn.config.NEVER_FREEZE then return false end
  end,
}

return config
