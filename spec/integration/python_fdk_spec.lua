local Server = require "spec.support.server"
local docker = require "spec.support.docker"
local expect = require "spec.support.expect"
local wait = require "spec.support.wait"

describe("a function on the official Python FDK", function()
  local server, fn

  setup(function()
    local image = docker.built_by "spec/support/python/build-image"
    server = Server.start { env = { FN_HOT_START_TIMEOUT_MSECS = 25000 } }
    fn = server:deploy { image = image, config = { GREETING = "hello" } }
  end)

  it("is invoked with its body, ids and config", function()
    local reply = server:invoke(fn, { body = "thé" })
    assert.equal(200, reply.status)
    assert.matches("^fdk%-python/", reply.headers["fn-fdk-version"])
    local seen = reply.json
    assert.same({ "thé", "hello", fn.id }, { seen.body, seen.greeting, seen.fn_id })
    assert.equal(reply.headers["fn-call-id"], seen.call_id)
  end)

  it("sees a trigger's request, and sets the status and headers", function()
    local path = fn.trigger_path .. "?size=2"
    local reply = server:request("PUT", path, { body = "tea", headers = { "X-Colour: green" } })
    assert.same({ 201, "python" }, { reply.status, reply.headers["x-served-by"] })
    local seen = reply.json
    assert.same(
      { "PUT", server.url .. path, "green", "tea" },
      { seen.method, seen.url, seen.colour, seen.body }
    )
  end)

  it("takes a body of several megabytes", function()
    local body = ("0123456789"):rep(300000)
    assert.is_true(server:invoke(fn, { body = body }).json.body == body)
  end)

  it("has its frame lines followed, so that each traceback is in its own call's log", function()
    local config = { FN_LOGFRAME_NAME = "call_id", FN_LOGFRAME_HDR = "Fn-Call-Id" }
    local framed =
      server:deploy { image = fn.image, config = config, annotations = { ["fnserver/max_containers"] = 1 } }
    server:invoke(framed)
    local replies = wait.together(
      6,
      function(i) return server:invoke(framed, { body = i % 2 == 0 and "raise" or "" }) end
    )
    for i = #replies, 1, -1 do
      wait.eventually(function()
        local log = server:request("GET", ("/v2/calls/%s/log"):format(replies[i].headers["fn-call-id"])).body
        assert.not_matches("call_id=", log)
        return (i % 2 == 0) == (log:find "asked to fail" ~= nil)
      end, "the log of call " .. i)
    end
  end)

  it("keeps its process through an exception and an idle spell", function()
    local process = server:invoke(fn).json.process
    expect.error(server:invoke(fn, { body = "raise" }), 502, "function failed")
    wait.sleep(1200) -- long enough to be frozen and to lose its connection
    assert.equal(process, server:invoke(fn).json.process)
  end)
end)
