-- Internal. Starts the containers that `fnserver/min_warm` asks for: at start, and after each change.
local log = require "fn.log"
local sync = require "fn.task.sync"
local task = require "fn.task"

local RETRY_MS = 5000

---@type fn.Part
return function(node)
  local store, pools =
    node.store, --[[@as fn.Store]]
    node.agent.pools
  local wanted, due = sync.condition(), true
  local function scan_again()
    due = true
    wanted:notify_all()
  end

  local scanner = task.spawn(function()
    while true do
      if not due then wanted:wait() end
      due = false
      local scanned, err = store:each_fn(function(app, fn) pools:warm(app, fn) end)
      if not scanned then
        log.warn("cannot read the functions to keep warm", { error = tostring(err) })
        task.sleep(RETRY_MS)
        due = true
      end
    end
  end)
  node:on_stop(function() scanner:cancel() end)

  table.insert(node.on_change, function(change)
    if change.kind == "fn" and change.new then
      local app = store:app(change.new.app_id)
      if app then
        pools:warm(app, change.new --[[@as fn.Fn]])
      end
    elseif change.kind == "app" and change.action == "update" then
      scan_again()
    end
  end)
  return true
end
