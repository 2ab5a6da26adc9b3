local Server = require "spec.support.server"
local expect = require "spec.support.expect"
local files = require "spec.support.files"
local socket = require "spec.support.socket"
local wait = require "spec.support.wait"

describe("shutdown", function()
  local function signal_and_wait_for_refusal(server, signal)
    server:signal(signal)
    wait.eventually(function()
      local connection <close> = socket.connect(server.port)
      return not connection
    end, "the server to stop listening")
  end

  local function assert_nothing_left(server)
    assert.same({}, server:containers())
    assert.same({}, files.list(server.sockets))
  end

  for _, signal in ipairs { "sigint", "sigterm" } do
    it("on " .. signal .. " finishes accepted calls and leaves no container or folder", function()
      local server = Server.start()
      local idle_connection <close> = server:connect()
      local idle = server:invoke_later(server:deploy {})
      local running = server:invoke_later(server:deploy {}, "hold=run body=ran")
      local starting = server:invoke_later(server:deploy { start = "hold=start" }, "body=started")
      expect.body(idle:result(), "")
      server:held "run"
      server:held "start"

      signal_and_wait_for_refusal(server, signal)
      server:release "run"
      server:release "start"
      expect.body(running:result(), "ran")
      expect.body(starting:result(), "started")
      assert.equal(0, server:wait())
      assert.equal("", idle_connection:read_to_end())
      assert_nothing_left(server)
    end)
  end

  it("finishes a detached call", function()
    local server = Server.start { env = { FN_LOG_LEVEL = "debug" } }
    local detached =
      { steps = "hold=run stdout=finished sleep=100", headers = { "Fn-Invoke-Type: detached" } }
    assert.equal(202, server:invoke(server:deploy {}, detached).status)
    signal_and_wait_for_refusal(server, "sigterm")
    server:release "run"
    assert.equal(0, server:wait())
    assert.matches("finished", server:logged("user_log", "finished"))
    assert_nothing_left(server)
  end)

  for name, case in pairs {
    ["a second signal"] = { second = "sigint" },
    ["its deadline"] = { env = { FN_SHUTDOWN_TIMEOUT = "200ms" } },
  } do
    it("gives up on a call at " .. name .. ", and still cleans up", function()
      local server = Server.start { env = case.env }
      local endless = server:invoke_later(server:deploy { timeout = 300 }, "hold=run")
      server:held "run"
      signal_and_wait_for_refusal(server, "sigterm")
      if case.second then server:signal(case.second) end
      assert.equal(0, server:wait())
      local answered, reply = pcall(endless.result, endless)
      assert.is_true(not answered or reply.status == 503)
      assert_nothing_left(server)
    end)
  end

  it("by SIGKILL loses no write, and the next start removes what was left", function()
    local server = Server.start()
    local fn = server:deploy {}
    local before = server:report(fn)
    server:kill()
    assert.equal(1, #server:containers())
    local next_server <close> = server:restart()
    wait.eventually(function() return pcall(assert_nothing_left, next_server) end, "the leftovers to go")
    assert.not_equal(before.id, next_server:report(fn).id)
  end)
end)
