local Server = require "spec.support.server"
local expect = require "spec.support.expect"
local http = require "spec.support.http"
local steps = require "spec.support.steps"
local wait = require "spec.support.wait"

local MIB = 1 << 20

describe("a demanding client", function()
  local server, fn

  -- The node has room for one container, so a client that held it would starve the rest.
  setup(function()
    server = Server.start { env = { FN_MAX_TOTAL_MEMORY_BYTES = 200 * MIB } }
    fn = server:deploy { memory = 128 }
  end)

  local function start_call(...)
    local connection = server:connect()
    connection:send(http.format("POST", fn.path, { headers = { ... } }))
    return connection
  end

  local function assert_small_server()
    if not Server.sanitized then assert.is_true(server.process:memory "VmHWM" < 64 * MIB) end
  end

  it("gets a 500 MB reply from a server that stays small", function()
    local size = 0
    local reply =
      server:invoke(fn, { steps = "bytes=500000000", sink = function(bytes) size = size + #bytes end })
    assert.same({ 200, 500000000 }, { reply.status, size })
    assert_small_server()
  end)

  it("sends 200 MiB in chunks to a server that stays small", function()
    local connection <close> = start_call("Transfer-Encoding: chunked", "X-Steps: report")
    local chunk = ("%x\r\n%s\r\n"):format(MIB, ("\1"):rep(MIB))
    for _ = 1, 200 do
      assert(connection:send(chunk))
    end
    connection:send "0\r\n\r\n"
    local report = steps.report(http.read_reply(connection).body)
    assert.same({ 200 * MIB, 200 * MIB }, { report.body_size, report.body_sum })
    assert_small_server()
  end)

  it("gets its own large body back, in order, beside many others", function()
    local matches = wait.together(24, function(client)
      local pieces = {}
      for i = 1, 1000 do
        pieces[i] = ("%4d%4d"):format(client, i):rep(400)
      end
      local body = table.concat(pieces)
      return server:invoke(fn, { body = body }).body == body
    end)
    for _, match in ipairs(matches) do
      assert.is_true(match)
    end
    assert_small_server()
  end)

  it("holds no container while it uploads", function()
    local slow <close> = start_call "Content-Length: 3"
    for byte in ("abc"):gmatch "." do
      expect.body(server:invoke(fn, "body=other"), "other")
      slow:send(byte)
    end
    expect.body(http.read_reply(slow), "abc")
  end)

  it("holds no container while it fails to read", function()
    local slow <close> = start_call("Content-Length: 0", "X-Steps: hold=unread bytes=" .. 30 * MIB)
    server:release "unread"
    expect.body(server:invoke(fn, "body=other"), "other")
    assert.equal(30 * MIB, #http.read_reply(slow).body)
  end)

  it("leaves the container alive when it hangs up during a call", function()
    local before = server:report(fn)
    local leaving = start_call("Content-Length: 0", "X-Steps: hold=left bytes=" .. 2 * MIB)
    server:held "left"
    leaving:close()
    server:request("GET", "/version") -- by its reply, the server has seen the close
    server:release "left"
    local after = server:report(fn)
    assert.same({ before.id, before.calls + 2 }, { after.id, after.calls })
  end)

  it("causes no call when it hangs up while uploading or waiting", function()
    local busy = server:invoke_later(fn, "report hold=busy")
    server:held "busy"
    for _, length in ipairs { 0, 10 } do
      local leaving = start_call("Content-Length: " .. length)
      server:request("GET", "/version")
      leaving:close()
    end
    server:request("GET", "/version")
    server:release "busy"
    assert.equal(steps.report(busy:result().body).calls + 1, server:report(fn).calls)
  end)
end)
