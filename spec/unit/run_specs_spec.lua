local files = require "spec.support.files"
local process = require "spec.support.process"
local uv = require "luv"

describe("the runner behind `make test`", function()
  local PASSING = 'it("passes", function() end)'

  -- Runs a spec file for each source. Returns the exit status and the last line.
  local function run(sources, timeout_s)
    local folder, command = files.scratch(), { "lua5.4", "scripts/run-specs.lua", uv.exepath() }
    for i, source in ipairs(sources) do
      table.insert(command, files.write(("%s/%d_spec.lua"):format(folder, i), source))
    end
    local result = process.run(command, { env = { SPEC_TIMEOUT = timeout_s or false } })
    return { result.status, result.stdout:match "([^\n]*)\n$" }
  end

  it(
    "adds up the files",
    function() assert.same({ 0, "3 passed, 0 failed" }, run { PASSING, PASSING .. PASSING }) end
  )

  it("fails if nothing ran", function() assert.same({ 1, "0 passed, 0 failed" }, run {}) end)

  for name, source in pairs {
    ["a failed assertion"] = 'it("fails", function() assert.is_true(false) end)',
    ["a syntax error"] = "it(",
    ["a crash"] = 'local uv = require "luv"; uv.kill(uv.os_getpid(), "sigkill")',
    ["a failed clean-up"] = 'require("spec.support.cleanup").add(error)',
  } do
    it("counts " .. name, function() assert.same({ 1, "1 passed, 1 failed" }, run { PASSING, source }) end)
  end

  it(
    "ends a file that runs for too long",
    function() assert.same({ 1, "0 passed, 1 failed" }, run({ 'require("luv").sleep(60000)' }, 1)) end
  )
end)
