-- What a user meets first: the shipped config.lua, the manual's snippets, fn.testing and the editor's library.
local config = require "fn.config"
local files = require "spec.support.files"
local log = require "fn.log"
local process = require "spec.support.process"
local testing = require "fn.testing"
local uv = require "luv"

local function no_variables() end

local function snippets()
  local found = {}
  for text in files.read("docs/scripting.md"):gmatch "```lua\n(.-)```" do
    found[#found + 1] = text
  end
  return found
end

describe("the shipped config.lua", function()
  it("changes nothing as it stands", function()
    local loaded = assert(config.load { path = "config.lua", getenv = no_variables })
    assert.same({ config.defaults(), {}, {} }, { loaded.settings, loaded.hooks, loaded.policy })
  end)

  it("works with the dashes taken off", function()
    local text = files.read("config.lua"):gsub("\n( +)%-%- ([ a-z}])", "\n%1%2"):gsub("call:defer%b()", "")
    local server <close> = testing.start(files.write(files.scratch() .. "/config.lua", text))
    assert.equal(401, server:call().status)
    local result = server:call { headers = { ["X-Api-Key"] = "k" }, app = { name = "shop" } }
    assert.same({ "true", "shop" }, { result.headers["x-cold-start"], result.options.Labels.app })
    assert.equal(403, select(2, server:change("app", {}, nil)).status)
    assert.equal(30000, server:decide("keep_idle", server:container { pool = { idle = 1 } }))
    assert.is_number(server:decide("pull_retry", 7, { temporary = true }))
  end)
end)

describe("the manual of scripting", function()
  it("has a spec that passes on its first config, in a user's own folder", function()
    local all, folder = snippets(), files.scratch()
    assert(uv.fs_mkdir(folder .. "/spec", tonumber("700", 8)))
    files.write(folder .. "/config.lua", all[1])
    files.write(folder .. "/spec/config_spec.lua", all[#all])
    assert.matches("2 successes / 0 failures", process.output({ uv.exepath(), "test" }, { cwd = folder }))
  end)

  it("has snippets that load, and let a call through", function()
    stub(log, "info")
    finally(function() log.info:revert() end)
    local all, path = snippets(), files.scratch() .. "/config.lua"
    for i = 2, #all - 1 do
      local text = all[i]:find "\nreturn {" and all[i] or ("return { hooks = { %s } }"):format(all[i])
      local server <close> = testing.start(files.write(path, (text:gsub("call:defer%b()", ""))))
      assert.equal(200, server:call().status)
    end
  end)
end)

describe("fn.testing", function()
  it("gives arguments that suit every default policy", function()
    local server <close> = testing.start {}
    local pool, idle = server:pool { waiting = 1 }, server:container { idle_ms = 5000, pool = { idle = 1 } }
    assert.equal(60000, server:decide("admit", {}, pool))
    assert.is_true(server:decide("launch", pool))
    assert.is_boolean(
      server:decide("launch", server:pool { waiting = 9, busy = 1, call_ms = 5, waited_ms = 900 })
    )
    assert.equal(50, server:decide("freeze", idle))
    assert.equal(30000, server:decide("keep_idle", server:container()))
    assert.equal(idle, server:decide("evict", { idle }, { memory = 1, cpus = 0 }, pool)[1])
    assert.equal("", server:decide("pool_key"))
  end)

  it("builds the call and the placement for the policies of an lb", function()
    local function place(runners, call, placement)
      return call:header "X-Pin" and { runners[placement.round + 1] } or nil
    end
    local server <close> = testing.start { policy = { place = place } }
    local runners = { { address = "a:1", connected = true }, { address = "b:1", connected = true } }
    assert.same({ runners[2] }, server:decide("place", runners, { headers = { ["X-Pin"] = "1" } }))
    assert.equal(2, #server:decide("place", runners))
    assert.is_true(server:decide "place_retry" < server:decide("place_retry", { round = 6 }))
  end)

  it("reads a time as text from `place_retry`", function()
    local server <close> = testing.start { policy = { place_retry = function() return "2s" end } }
    assert.equal(2000, server:decide "place_retry")
  end)

  it("routes to any function, and can have one fail", function()
    local server <close> = testing.start { hooks = { request = function(call) call:route("b", "other") end } }
    local result = server:call { fails = true }
    assert.same({ 502, "other", "b" }, { result.status, result.sent.app.name, result.sent.fn.name })
  end)

  it("raises on a wrong config or option", function()
    assert.error_matches(function() testing.start { hooks = { reqest = print } } end, "did you mean")
    assert.error_matches(function() testing.start "absent.lua" end, "absent.lua")
    assert.error_matches(function() testing.start({}):call { header = {} } end, "did you mean 'headers'")
  end)
end)

describe("fnserver library", function()
  it("writes the types and the modules, or says why it cannot", function()
    local folder = files.scratch() .. "/a/b"
    process.output { uv.exepath(), "library", folder }
    assert.equal(files.read "lua/fn/types/hooks.lua", files.read(folder .. "/fn/types/hooks.lua"))
    local refused = process.run { uv.exepath(), "library", folder .. "/fn/kv.lua" }
    assert.equal(1, refused.status)
    assert.matches("Not a directory", refused.stderr)
  end)
end)
