-- Internal. `fnserver call CALL_ID`: how one call went, and what it printed.
local call_text = require "fn.cli.call_text"
local remote = require "fn.cli.remote"
local terminal = require "fn.cli.terminal"

local M = { summary = "Show a call's outcome, cause, timings and log.", needs_config = true }

local PHASES = { "queue", "pull", "start", "thaw", "run" }

---@param parser table
function M.define(parser)
  parser:argument("call_id", "The Fn-Call-Id header of the call's reply.")
  remote.define(parser)
end

---@param call table
---@return string?
local function timings(call)
  local spent = {}
  for _, phase in ipairs(PHASES) do
    local ms = call[phase .. "_ms"]
    if ms > 0 then spent[#spent + 1] = ("%s %s"):format(phase, terminal.time(ms)) end
  end
  if not call.duration_ms then return nil end
  return terminal.time(call.duration_ms) .. (spent[1] and (" (%s)"):format(table.concat(spent, ", ")) or "")
end

---@param call table
---@param log string
---@return string
local function describe(call, log)
  local rows = {}
  local function row(name, value) rows[#rows + 1] = value and { name, value } or nil end
  row("Call", call.id)
  row("Function", call_text.function_name(call.app_name, call.fn_name, call.fn_id))
  row("Image", call.image)
  row("Status", call.status)
  row("Cause", call_text.cause(call))
  row("Detail", call_text.detail(call, log))
  row("Reply", call.http_status and call.http_status .. (call.error and " " .. call.error or ""))
  row("Received", call.created_at)
  row("Time", timings(call))
  row("Runner", call.runner)
  row("Container", call.container_id and call.container_id .. (call.cold and " (cold)" or ""))
  row("CPU", call.cpu_ms and terminal.time(call.cpu_ms))
  row("Memory", call.peak_memory and terminal.size(call.peak_memory) .. " at the container's peak")
  return terminal.columns(rows)
end

M.run = remote.command(function(server, args)
  local call_id = args.call_id:match "^%s*(%w+)%s*$"
  if not call_id then return nil, "a call's ID is the letters and digits of its Fn-Call-Id header" end
  local call, why = server:get { "calls", call_id }
  if not call then return nil, why end
  local output, passing
  output, why, passing = server:get { "calls", call_id, "log" }
  terminal.print(describe(call, output and output.log or ""))
  if passing then return nil, why end
  if not output then
    terminal.print("\n" .. why)
  else
    terminal.print(output.log == "" and "\nThe log is empty." or "\nLog:\n" .. output.log:sub(1, -2))
  end
  return true
end)

return M
