local Registry = require "spec.support.registry"
local Trial = require "spec.support.faults.trial"
local docker = require "spec.support.docker"
local wait = require "spec.support.wait"

describe("an engine that", function() Trial.specify(it, require "spec.support.faults.engine") end)

describe("a pull that", function()
  it("is refused, is cut off or hangs", function()
    local registry <close> = Registry.start()
    local image, PULL = registry:publish "fn", "^POST /images/create$"
    local trial <close> = Trial.start()
    trial:survive(function()
      local fn = trial:deploy { image = image }
      trial:configure { timeouts = { pull = 300 } }
      local hung = trial.engine:fail(PULL, "hang", 1)
      assert.same({ 504, true }, { trial:call(fn), hung.used })
      trial:configure()

      local refused = trial.engine:fail(PULL, 500, 1)
      registry:pause()
      local call = trial:call_later(fn)
      wait.eventually(function() return registry:pulls "fn" > 0 end, "the pull to reach the registry")
      trial.load:progress()
      trial.engine:cut(PULL)
      registry:resume()
      assert.same({ 200, true, 4 }, { call:result(), refused.used, #trial.engine:requests(PULL) })
    end)
  end)
end)

describe("an engine that freezes containers for us", function()
  local OPTIONS = { env = { FN_DOCKER_FREEZER = "engine" } }

  -- Returns a function whose container has been paused.
  local function paused(trial)
    local fn = trial:deploy()
    assert.equal(200, (trial:call(fn)))
    wait.eventually(function() return trial.server:inspect(fn)[1].State.Paused end, "the pause")
    return fn
  end

  it("fails to pause and to unpause them", function()
    local trial <close> = Trial.start(OPTIONS)
    trial:survive(function()
      for verb, how in pairs { pause = "cut", unpause = 500 } do
        local fn = paused(trial)
        local step = ("/%s/%s$"):format(trial.server:inspect(fn)[1].Id, verb)
        local asked = trial.engine:expect(step)
        trial.engine:fail(step, how)
        assert.equal(200, (trial:call(fn)))
        asked()
        assert.equal(200, (trial:call(fn)))
      end
    end)
  end)

  for _, verb in ipairs { "pause", "unpause" } do
    it("hangs when it is to " .. verb .. " one", function()
      local trial <close> = Trial.start(OPTIONS)
      trial:survive(function()
        local fn = paused(trial)
        trial:configure { timeouts = { freeze = 500 } }
        local rule = trial.engine:fail(("/%s/%s$"):format(trial.server:inspect(fn)[1].Id, verb), "hang")
        assert.equal(200, (trial:call(fn)))
        wait.eventually(function() return rule.used end, "the request")
        assert.equal(200, (trial:call(fn)))
      end)
    end)
  end

  it("kills one that it has paused", function()
    local trial <close> = Trial.start(OPTIONS)
    trial:survive(function()
      local fn = paused(trial)
      docker.cli("kill", trial.server:inspect(fn)[1].Id)
      assert.equal(200, (trial:call(fn)))
    end)
  end)

  it("is away while they are paused", function()
    local trial <close> = Trial.start(OPTIONS)
    trial:survive(function()
      local fn = paused(trial)
      trial:tolerate(500)
      trial.engine:refuse()
      assert.equal(500, (trial:call(fn)))
    end)
  end)
end)
