-- Internal. Call records and the node's status. The code that answers is loaded when it is first asked.
local activities = require "fn.records.activity"
local core = require "fn.core"
local errors = require "fn.errors"
local recorders = require "fn.records"
local task = require "fn.task"

---@class fn.Node
---@field recorder? fn.Recorder
---@field activity? fn.Activity
---@field started_at? integer Unix milliseconds

local SWEEP_MS = 60000
local NOT_HERE =
  "An api node runs no calls: ask the lb that took the call, or the runner that ran it for its log"
local TURNED_OFF = "Call records are turned off (records.enabled, FN_RECORDS)"

---A call that a runner refuses has not failed: its lb offers it again.
---@param node fn.Node
---@param ended fun(call: fn.Call)
---@param refused? fun(call: fn.Call)
---@return fun(call: fn.Call)
local function unless_refused(node, ended, refused)
  if node.settings.node_type ~= "pure-runner" then return ended end
  local is_refusal = require("fn.cluster.outcome").is_refusal
  return function(call)
    if not is_refusal(call, call.error) then return ended(call) end
    if refused then refused(call) end
  end
end

---@param node fn.Node
local function count_calls(node)
  local activity = node.activity --[[@as fn.Activity]]
  if not node.calls then return end
  node.calls:observe({ ended = unless_refused(node, function(call) activity:count(call) end) })
  table.insert(node.on_change, function(change)
    if change.action ~= "delete" then return end
    for fn_id, tally in pairs(activity.tallies) do
      if fn_id == change.old.id or tally.app_id == change.old.id then activity:forget(fn_id) end
    end
  end)
end

---@param node fn.Node
local function record_calls(node)
  local recorder, max_age = recorders.new(node.settings.records), node.settings.records.max_age
  node.recorder = recorder
  node.calls:observe({
    began = function(call) recorder:began(call) end,
    ended = unless_refused(
      node,
      function(call) recorder:ended(call) end,
      function(call) recorder:discard(call) end
    ),
  })
  table.insert(node.on_output, function(line, call_id, source) recorder:on_output(line, call_id, source) end)
  table.insert(node.on_transition, function(container) recorder:on_transition(container) end)
  table.insert(node.on_change, function(change)
    if change.action ~= "delete" then return end
    recorder:drop(function(record) return record.fn_id == change.old.id or record.app_id == change.old.id end)
  end)

  local sweeper = task.spawn(function()
    while true do
      task.sleep(math.min(max_age, SWEEP_MS))
      local border = core.clock.unix_ms() - max_age
      recorder:drop(function(record) return record.created_at + record.duration_ms < border end)
    end
  end)
  node:on_stop(function() sweeper:cancel() end)
end

---@param node fn.Node
---@return fn.Route[]
local function routes(node)
  local absent = errors.new(410, node.settings.node_type == "api" and NOT_HERE or TURNED_OFF)
  local function ask(question, ...)
    if not node.recorder then return nil, absent end
    return require("fn.records.api")[question](node, ...)
  end
  local handlers = {
    ["/v2/fns/:fn_id/calls"] = function(request, fn_id) return ask("list", request, fn_id) end,
    ["/v2/fns/:fn_id/calls/:call_id"] = function(request, fn_id, id) return ask("get", request, id, fn_id) end,
    ["/v2/fns/:fn_id/calls/:call_id/log"] = function(request, fn_id, id)
      return ask("log", request, id, fn_id)
    end,
    ["/v2/calls"] = function(request) return ask("list", request) end,
    ["/v2/calls/:call_id"] = function(request, id) return ask("get", request, id) end,
    ["/v2/calls/:call_id/log"] = function(request, id) return ask("log", request, id) end,
    ["/v2/logs"] = function(request) return ask("follow", request) end,
    ["/v2/status"] = function() return require("fn.records.status").report(node) end,
  }
  local all = {}
  for path, handle in pairs(handlers) do
    all[#all + 1] = { method = "GET", path = path, handle = handle }
  end
  return all
end

---@type fn.Part
return function(node)
  node.activity, node.started_at = activities.new(), core.clock.unix_ms()
  count_calls(node)
  if node.settings.records.enabled and node.settings.node_type ~= "api" then record_calls(node) end
  node.server:add(routes(node))
  return true
end
