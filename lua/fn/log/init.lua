-- The server's log. A call never waits and never raises, and a message or a field may hold any bytes.
local output = require "fn.log.output"

local enabled = output.enabled

local M = {}

---Which levels are written. Test it before building costly fields.
M.enabled = enabled

---@param level string
---@return fun(message: string, fields?: table<string, any>)
local function at_level(level)
  return function(message, fields)
    if enabled[level] then output.write(level, message, fields) end
  end
end

M.debug = at_level "debug"
M.info = at_level "info"
M.warn = at_level "warn"
M.error = at_level "error"

return M
