local Trial = require "spec.support.faults.trial"
local wait = require "spec.support.wait"

describe("an engine that", function() Trial.specify(it, require "spec.support.faults.engine") end)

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
