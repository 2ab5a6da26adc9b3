local later = require "fn.task.later"
local task = require "fn.task"
local wait = require "spec.support.wait"

describe("fn.task.later", function()
  it("runs every job once and in order, by itself", function()
    local seen, expected = {}, {}
    for i = 1, 150 do
      later.call(function(subject) seen[#seen + 1] = subject end, i)
      expected[i] = i
    end
    wait.eventually(function() return #seen >= 150 end, "the last jobs")
    assert.same(expected, seen)
  end)

  it("reports a job that raises, and goes on", function()
    local reported, ran = stub(task, "on_error"), false
    finally(function() reported:revert() end)
    later.call(error, "broken")
    later.call(function() ran = true end, true)
    later.flush()
    assert.stub(reported).was.called(1)
    assert.is_true(ran)
  end)
end)
