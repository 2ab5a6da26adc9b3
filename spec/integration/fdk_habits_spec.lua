-- What the official FDKs rely on or do on the wire, played by the test function.
local Server = require "spec.support.server"
local expect = require "spec.support.expect"
local steps = require "spec.support.steps"
local wait = require "spec.support.wait"

describe("a function that behaves as an FDK does", function()
  local server, fn

  setup(function()
    server = Server.start()
    fn = server:deploy()
  end)

  local function raw(bytes) return steps.step("raw", bytes) .. " close" end

  it("gets no connection without a call, which would end Ruby's", function()
    local closing = server:deploy { steps = "close header=Connection:close" }
    for calls = 1, 3 do
      local report = server:report(closing)
      assert.same({ calls, calls }, { report.calls, report.connections })
      wait.sleep(100) -- long enough to be frozen
    end
  end)

  it("gets a new connection after an idle spell, in which Python's and .NET's timers run out", function()
    local before = server:report(fn)
    wait.sleep(1500)
    local after = server:report(fn)
    assert.same({ before.id, before.connections + 1 }, { after.id, after.connections })
  end)

  it("keeps its process after a 502 head and a hang-up, as on .NET", function()
    local before = server:report(fn)
    local head = "HTTP/1.1 502 Bad Gateway\r\nTransfer-Encoding: chunked\r\n\r\n"
    expect.error(server:invoke(fn, raw(head)), 502, "function failed")
    assert.equal(before.id, server:report(fn).id)
  end)

  it("keeps its process after a 502 with no body, length or Connection header, as on Java", function()
    local before = server:report(fn)
    expect.error(server:invoke(fn, raw "HTTP/1.1 502 FunctionError\r\n\r\n"), 502, "function failed")
    assert.equal(before.id, server:report(fn).id)
  end)
end)
