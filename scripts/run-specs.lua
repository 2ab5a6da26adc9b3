-- Usage: lua5.4 scripts/run-specs.lua EXECUTABLE FILE...
-- Runs each spec file in a process of its own, several at once, since most of their time goes on waiting for the
-- engine. Reads SPEC_JOBS and SPEC_TIMEOUT (seconds per file).
local uv = require "luv"

local executable = arg[1]
local queue = table.move(arg, 2, #arg, 1, {})
local jobs = tonumber(os.getenv "SPEC_JOBS") or math.min(uv.available_parallelism() + 1, 6)
local timeout_s = tonumber(os.getenv "SPEC_TIMEOUT") or 300
local GRACE_MS = 15000

local totals = { passed = 0, failed = 0, skipped = 0 }
local running, failed_files = {}, {}

---@param milliseconds integer
---@param callback fun()
local function after(milliseconds, callback)
  local timer = uv.new_timer()
  timer:start(milliseconds, 0, callback)
  timer:unref()
  return timer
end

-- SIGTERM to the whole group first, so that the file's servers remove their containers.
local function abort(run, reason)
  run.aborted = reason
  uv.kill(-run.pid, "sigterm")
  after(GRACE_MS, function() uv.kill(-run.pid, "sigkill") end)
end

local function report(run, status)
  local file <close> = assert(io.open(run.output_path))
  local output = file:read "a"
  os.remove(run.output_path)
  local passed, failures, errors, pending =
    output:match "(%d+) success%a* / (%d+) failures? / (%d+) errors? / (%d+) pending"
  local failed = tonumber(failures or 0) + tonumber(errors or 0)
  -- A crash, or a sanitizer's report at exit, is a failure that busted has not counted.
  local fault = run.aborted or (failed == 0 and (status ~= 0 or not passed) and "exit status " .. status)
  if fault then failed = failed + 1 end
  totals.passed, totals.failed = totals.passed + tonumber(passed or 0), totals.failed + failed
  totals.skipped = totals.skipped + tonumber(pending or 0)

  local seconds = (uv.hrtime() - run.began) / 1e9
  print(("%-4s %6.1f s %4d passed  %s"):format(failed > 0 and "FAIL" or "ok", seconds, passed or 0, run.path))
  if failed > 0 or pending ~= "0" then print(output .. (fault or "")) end
  if failed > 0 then table.insert(failed_files, run.path) end
end

local function start_next()
  local path = table.remove(queue, 1)
  if not path then return end
  local run = { path = path, began = uv.hrtime() }
  local output
  output, run.output_path = assert(uv.fs_mkstemp(uv.os_tmpdir() .. "/fnspec-output-XXXXXX"))
  local timer = after(timeout_s * 1000, function() abort(run, ("timed out after %d s"):format(timeout_s)) end)
  local options =
    { args = { "test", "--output=plainTerminal", path }, stdio = { nil, output, output }, detached = true }
  run.process, run.pid = assert(uv.spawn(executable, options, function(code, signal)
    running[run] = nil
    run.process:close()
    timer:close()
    if not run.aborted then uv.kill(-run.pid, "sigterm") end -- what a crashed file left running
    report(run, signal ~= 0 and 128 + signal or code)
    start_next()
  end))
  uv.fs_close(output)
  running[run] = true
end

for _, name in ipairs { "sigint", "sigterm" } do
  local signal = uv.new_signal()
  signal:start(name, function()
    queue = {}
    for run in pairs(running) do
      abort(run, "interrupted")
    end
  end)
  signal:unref()
end

io.stdout:setvbuf "line"
for _ = 1, jobs do
  start_next()
end
uv.run()

if #failed_files > 0 then print("Failed: " .. table.concat(failed_files, " ")) end
if totals.skipped > 0 then print(("Skipped: %d"):format(totals.skipped)) end
print(("%d passed, %d failed"):format(totals.passed, totals.failed))
os.exit(totals.failed == 0 and totals.passed > 0)
