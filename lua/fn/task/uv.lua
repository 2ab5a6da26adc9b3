-- Internal. luv's requests (files, DNS) as waits.
local task = require "fn.task"

local M = {}

---Calls a luv function that takes a callback last, and returns `result` or `nil, message, code`.
---An interrupted request still runs to its end, so shield one that opens something.
---@param request function such as uv.fs_stat
---@param ... any every argument before the callback
---@return any result, string? message, string? code
function M.call(request, ...)
  local arguments = table.pack(...)
  local err, result = task.await(function(wake)
    arguments[arguments.n + 1] = wake
    local started, refusal = request(table.unpack(arguments, 1, arguments.n + 1))
    if not started then wake(refusal) end
  end)
  if err then return nil, err, err:match "^[%u_%d]+" end
  return result == nil or result
end

return M
