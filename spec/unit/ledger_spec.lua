local core = require "fn.core"

describe("the ledger", function()
  it("gives out all that it has, and refuses when either resource is short", function()
    local ledger = core.ledger.new(100, 10)
    assert.is_nil(ledger:reserve(101, 0))
    assert.is_nil(ledger:reserve(0, 11))
    assert.is_nil(ledger:reserve(math.maxinteger, math.maxinteger))
    local _ <close> = assert(ledger:reserve(100, 10))
    assert.same({ 0, 0 }, { ledger:free() })
  end)

  it("raises on a negative amount", function()
    assert.error_matches(function() core.ledger.new(1, 1):reserve(-1, 0) end, "negative memory")
    assert.error_matches(function() core.ledger.new(1, -1) end, "negative CPU")
  end)

  it("takes back a token that was dropped", function()
    local ledger = core.ledger.new(100, 10)
    ledger:reserve(60, 1):returning()
    collectgarbage()
    assert.same({ 0, 0 }, { ledger:used() })
    assert.same({ 0, 0 }, { ledger:returning() })
  end)

  it("agrees with its tokens through random and repeated operations", function()
    math.randomseed(3)
    local ledger, entries = core.ledger.new(1000, 1000), {}
    for _ = 1, 2000 do
      local slot = math.random(12)
      local entry = entries[slot]
      if not entry or entry.released and math.random(2) == 1 then
        local memory, cpus, free_memory, free_cpus = math.random(0, 300), math.random(0, 300), ledger:free()
        local token = ledger:reserve(memory, cpus)
        assert.equal(memory <= free_memory and cpus <= free_cpus, token ~= nil)
        entries[slot] = token and { token = token, memory, cpus }
      elseif math.random(2) == 1 then
        entry.token:returning()
        entry.returning = true
      else
        entry.token:release()
        entry.released = true
      end
      local used, returning = { 0, 0 }, { 0, 0 }
      for _, held in pairs(entries) do
        for i = 1, held.released and 0 or 2 do
          used[i], returning[i] = used[i] + held[i], returning[i] + (held.returning and held[i] or 0)
        end
      end
      assert.same({ used, returning }, { { ledger:used() }, { ledger:returning() } })
    end
  end)
end)
