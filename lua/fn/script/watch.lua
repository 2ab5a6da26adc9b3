-- Internal. Notices that files have changed. It polls, since editors and Kubernetes replace files and links in
-- ways that a watch on an inode misses.
local task = require "fn.task"
local task_uv = require "fn.task.uv"
local uv = require "luv"

local POLL_MS = 200

---@param path string
---@return string
local function fingerprint(path)
  local stat = task_uv.call(uv.fs_stat, path)
  return stat and ("%d %d %d.%d"):format(stat.ino, stat.size, stat.ctime.sec, stat.ctime.nsec) or "absent"
end

---Returns a function that runs until its task is cancelled. A change is reported once the files have been still
---for one round, so that one half written is not loaded.
---@param paths fun(): table<string, true>
---@param on_change fun()
---@return fun()
return function(paths, on_change)
  local seen = {}
  local function changed()
    for path in pairs(paths()) do
      seen[path] = seen[path] or false
    end
    local any = false
    for path in pairs(seen) do
      local now = fingerprint(path)
      any, seen[path] = any or seen[path] and seen[path] ~= now, now
    end
    return any
  end
  changed()
  return function()
    local unsettled = false
    while true do
      task.sleep(POLL_MS)
      if changed() then
        unsettled = true
      elseif unsettled then
        unsettled = false
        on_change()
      end
    end
  end
end
