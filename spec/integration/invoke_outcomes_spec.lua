local Server = require "spec.support.server"
local docker = require "spec.support.docker"
local expect = require "spec.support.expect"
local files = require "spec.support.files"
local socket = require "spec.support.socket"
local steps = require "spec.support.steps"
local uv = require "luv"
local wait = require "spec.support.wait"

local BROKEN = "error receiving function response"
local INVALID = "invalid function response"
local HEAD_TOO_LARGE, BODY_TOO_LARGE =
  "function response header too large", "function response body too large"
local ADVICE = ", please ensure you are using the latest fdk and check the logs"
local NOT_STARTED = "Container failed to initialize" .. ADVICE

local function raw(bytes) return steps.step("raw", bytes) end

describe("the outcome of a call", function()
  local server, fn

  setup(function()
    server = Server.start { env = { FN_MAX_RESPONSE_SIZE = 100000, FN_MAX_HDR_RESPONSE_SIZE = 8192 } }
    fn = server:deploy { memory = 32 }
  end)

  local function wait_for_removal(removed)
    wait.eventually(function() return #server:inspect(removed) == 0 end, "the container to go")
  end

  -- Returns the reply, and whether the container that gave it also serves the next call.
  local function call(asked)
    local before = server:report(fn)
    local reply = server:invoke(fn, asked)
    local after = server:report(fn)
    local kept = after.id == before.id
    assert.equal(kept and before.calls + 2 or 1, after.calls) -- nothing ran twice
    return reply, kept
  end

  for _, case in ipairs {
    { "a length", "body=hi", "hi" },
    { "chunks", "body=hi pieces=3 pause=5", "hihihi" },
    { "a body that ends at close", "body=hi framing=close", "hi" },
    { "no body", "", "" },
    { "100 Continue first", "body=hi continue", "hi" },
    { "a close after the reply", "body=hi close header=Connection:close", "hi" },
    { "HTTP/1.0", raw "HTTP/1.0 200 Success\r\n\r\nhi" .. " close", "hi" },
    {
      "trailers",
      raw "HTTP/1.1 200 \r\ntransfer-encoding: chunked\r\n\r\n2;x\r\nhi\r\n0\r\nA: b\r\n\r\n",
      "hi",
    },
    { "a body of just the limit", "bytes=100000 framing=chunked", ("x"):rep(100000) },
  } do
    it("is a success with " .. case[1], function()
      local reply, kept = call(case[2])
      expect.body(reply, case[3])
      assert.equal(tostring(#case[3]), reply.headers["content-length"])
      assert.is_true(kept)
    end)
  end

  for _, case in ipairs {
    { "status=502", 502, "function failed", kept = true },
    { "status=504", 504, "Timed out", kept = true },
    { "bytes=100001", 502, BODY_TOO_LARGE, kept = true },
    { "bytes=100001 framing=chunked", 502, BODY_TOO_LARGE, kept = true },
    { "bytes=100001 framing=close", 502, BODY_TOO_LARGE, kept = true },
    { "status=204", 502, INVALID, kept = false },
    { "status=302 header=Location:/call", 502, INVALID, kept = false },
    { "status=500", 502, INVALID, kept = false },
    { "hang_up", 502, BROKEN, kept = false },
    { "garbage", 502, BROKEN, kept = false },
    { "crash", 502, BROKEN, kept = false },
    { "allocate=200", 502, BROKEN, kept = false },
    { "bytes=1000 half", 502, BROKEN, kept = false },
    { "bytes=1000 half framing=chunked", 502, BROKEN, kept = false },
    { "header_bytes=9000", 502, HEAD_TOO_LARGE, kept = false },
    { "endless_headers", 502, HEAD_TOO_LARGE, kept = false },
  } do
    it(("is %d %s after %s"):format(case[2], case[3], case[1]), function()
      local reply, kept = call("header=X-Own:1 " .. case[1])
      expect.error(reply, case[2], case[3])
      assert.is_nil(reply.headers["x-own"])
      assert.is_string(reply.headers["fn-call-id"])
      assert.equal(case.kept, kept)
    end)
  end

  it("follows a 502 or 504 status line whose body is broken", function()
    expect.error(call "status=502 bytes=100 half", 502, "function failed")
    expect.error(call "status=504 bytes=100 half", 504, "Timed out")
  end)

  it("is never the bytes that an earlier call left over", function()
    local reply, kept = call "body=mine leftover"
    expect.body(reply, "mine")
    assert.is_false(kept)
  end)

  it(
    "is the reply that came before the request was read",
    function() expect.body(call { steps = "early body=soon", body = ("y"):rep(4 << 20) }, "soon") end
  )

  it("is a success from a new container after the last one has exited", function()
    local leaving = server:deploy {}
    expect.body(server:invoke(leaving, "body=bye exit_after=0"), "bye")
    wait_for_removal(leaving)
    assert.equal(1, server:report(leaving).calls)
  end)

  it("is 504 once the timeout passes, which a slow start does not use up", function()
    local slow = server:deploy { timeout = 1, start = "sleep=1100" }
    expect.body(server:invoke(slow, "body=in-time"), "in-time")
    expect.error(server:invoke(slow, "idle"), 504, "Timed out")
    wait_for_removal(slow)
  end)

  describe("whose container does not start", function()
    it("is 502, and the log has the exit code and the last output", function()
      local failing = server:deploy { start = steps.step("stderr", "no module named shop") .. " exit=47" }
      expect.error(server:invoke(failing), 502, NOT_STARTED)
      assert.matches("%f[%w]47%f[%W]", (server:logged("no module named shop"):gsub("%d%d:%d%d:%d%d", "")))
      wait_for_removal(failing)
    end)

    it("is not remembered against the next call", function()
      local flaky = server:deploy { start = "hold=start" }
      local first = server:invoke_later(flaky)
      server:release("start", "exit=1")
      expect.error(first:result(), 502, NOT_STARTED)
      local second = server:invoke_later(flaky, "body=up")
      server:release "start"
      expect.body(second:result(), "up")
    end)

    for _, start in ipairs { "plain_file", "link=/tmp/iofs/real.sock", "link=../iofs/real.sock" } do
      it(
        "is 502 if the socket is " .. start,
        function() expect.error(server:invoke(server:deploy { start = start }), 502, NOT_STARTED) end
      )
    end

    it("is 400 if the image declares a volume", function()
      local image = docker.derive { "VOLUME /data" }
      expect.error(server:invoke(server:deploy { image = image }), 400, "image has Volume definition")
    end)

    it("is 502 with the engine's reason if the image cannot be pulled", function()
      local image = ("127.0.0.1:%d/absent:1"):format(socket.free_port())
      local impatient <close> =
        Server.start { config = "return { policy = { pull_retry = function() return false end } }" }
      local reply = impatient:invoke(impatient:deploy { image = image })
      assert.equal(502, reply.status)
      assert.matches(("Failed to pull image '%s': "):format(image), reply.json.message, 1, true)
    end)

    it("is 502 with the engine's reason if the memory is below its minimum", function()
      local reply = server:invoke(server:deploy { memory = 1 })
      assert.equal(502, reply.status)
      assert.matches("[Mm]inimum memory", reply.json.message)
    end)
  end)

  for _, start in ipairs { "no_link", "link=./real.sock" } do
    it(
      "is a success if the socket is " .. start,
      function() expect.body(server:invoke(server:deploy { start = start }, "body=hi"), "hi") end
    )
  end

  it("never comes from another socket that the function has linked to", function()
    local path, reached = files.scratch() .. "/other.sock", false
    local other = uv.new_pipe()
    finally(function() other:close() end)
    assert(other:bind(path))
    assert(other:listen(1, function() reached = true end))
    local swapping = server:deploy {}
    local swapper = server:report(swapping, "close header=Connection:close " .. steps.step("relink", path))
    assert.not_equal(swapper.id, server:report(swapping).id) -- nothing was delivered, so a new container serves
    assert.is_false(reached)
  end)

  describe("on a small, impatient node", function()
    local small

    setup(
      function()
        small =
          Server.start { env = { FN_HOT_START_TIMEOUT_MSECS = 200, FN_MAX_TOTAL_MEMORY_BYTES = 256 << 20 } }
      end
    )

    it("is 504 if no socket appears, and the container and its folder go", function()
      expect.error(
        small:invoke(small:deploy { start = "idle" }),
        504,
        "Container initialization timed out" .. ADVICE
      )
      wait.eventually(function() return #small:containers() == 0 end, "the container to go")
      wait.eventually(function() return #files.list(small.sockets) == 0 end, "its folder to go")
    end)

    it("is 400, with no call id, if the function could never fit", function()
      local reply = small:invoke(small:deploy { memory = 512 })
      expect.error(reply, 400, "Requested CPU/Memory cannot be allocated")
      assert.is_nil(reply.headers["fn-call-id"])
    end)
  end)
end)
