local Server = require "spec.support.server"
local expect = require "spec.support.expect"
local steps = require "spec.support.steps"
local wait = require "spec.support.wait"

local CALL_ID = "^" .. ("[0-9A-Z]"):rep(26) .. "$"

local HOP_HEADERS = {
  "Connection: X-Named",
  "Proxy-Connection: keep-alive",
  "Keep-Alive: timeout=5",
  "Proxy-Authenticate: Basic",
  "Proxy-Authorization: Basic eDp5",
  "Te: gzip",
  "Trailer: X-Sum",
  "Upgrade: h2c",
}

local function with_headers(lines, prefix)
  local words = {}
  for i, line in ipairs(lines) do
    words[i] = steps.step("header", (prefix or "") .. line)
  end
  return table.concat(words, " ")
end

local function lines_named(lines, name)
  local found = {}
  for _, line in ipairs(lines) do
    if line:lower():find(name:lower() .. ":", 1, true) == 1 then found[#found + 1] = line end
  end
  return found
end

local function assert_no_hop_headers(lines, prefix)
  for _, line in ipairs(HOP_HEADERS) do
    assert.same({}, lines_named(lines, (prefix or "") .. line:match "^[^:]+"))
  end
end

describe("a call", function()
  local server, fn

  setup(function()
    server = Server.start()
    fn = server:deploy {
      app = { name = "shop", config = { FROM_APP = "app", SHARED = "app", FN_FORMAT = "json" } },
      config = { SHARED = "fn", AWKWARD = 'a=b "c"\nd', FN_MEMORY = "1" },
      source = "/a b/c",
      memory = 64,
      timeout = 100,
    }
  end)

  local function trigger(method, options, query)
    return server:request(method, "/t/shop/a%20b/c" .. (query or ""), options)
  end

  local function report_of_trigger(method, options, query)
    options.steps = "report"
    return steps.report(trigger(method, options, query).body)
  end

  it("runs as user 1000, with the app's config, then the fn's, then the server's variables", function()
    local report = server:report(fn)
    assert.same({ 1000, 1000 }, { report.uid, report.gid })
    report.env.PATH, report.env.HOME, report.env.HOSTNAME = nil, nil, nil -- the engine's
    assert.same({
      FROM_APP = "app",
      SHARED = "fn",
      AWKWARD = 'a=b "c"\nd',
      FN_LISTENER = "unix:/tmp/iofs/lsnr.sock",
      FN_FORMAT = "http-stream",
      FN_APP_ID = fn.app.id,
      FN_FN_ID = fn.id,
      FN_MEMORY = "64",
      FN_TYPE = "sync",
    }, report.env)
  end)

  it("runs in a hardened container", function()
    server:report(fn)
    local host = server:inspect(fn)[1].HostConfig
    assert.same({ true, true, 50 }, { host.Init, host.ReadonlyRootfs, host.PidsLimit })
    assert.same({ 64 << 20, 64 << 20 }, { host.Memory, host.MemorySwap })
    assert.equal("all", host.CapDrop[1]:lower())
    assert.same({ "no-new-privileges" }, host.SecurityOpt)
    local limits = {}
    for _, limit in ipairs(host.Ulimits) do
      limits[limit.Name] = limit.Hard
    end
    assert.same({ nofile = 350, memlock = 65536, sigpending = 5000, msgqueue = 819200 }, limits)
  end)

  it("carries every byte value both ways", function()
    local bytes = {}
    for byte = 0, 255 do
      bytes[byte + 1] = string.char(byte)
    end
    local body = table.concat(bytes):rep(300)
    expect.body(server:invoke(fn, { body = body }), body)
    expect.body(trigger("PUT", { body = body }), body)
  end)

  describe("through /invoke", function()
    it("is POST /call, without the client's host or query", function()
      local report = steps.report(server:request("POST", fn.path .. "?a=1", { steps = "report" }).body)
      assert.equal("POST /call HTTP/1.1", report.line)
      assert.same({ "Host: localhost" }, lines_named(report.header_lines, "Host"))
      for _, name in ipairs { "fn-http-method", "fn-http-request-url", "fn-intent", "x-forwarded-for" } do
        assert.is_nil(report.headers[name])
      end
    end)

    it("passes headers in canonical case, repeated ones as separate lines", function()
      local sent =
        { "x-my_hdr: 1", "X-TWICE: a", "x-twice: b", "authorization: Bearer t", "fn-intent: posed" }
      local lines = server:report(fn, { headers = sent }).header_lines
      assert.same({ "X-My_hdr: 1" }, lines_named(lines, "x-my_hdr"))
      assert.same({ "X-Twice: a", "X-Twice: b" }, lines_named(lines, "x-twice"))
      assert.same({ "Authorization: Bearer t" }, lines_named(lines, "authorization"))
      assert.same({ "Fn-Intent: posed" }, lines_named(lines, "fn-intent"))
    end)

    it("drops hop headers, but not those that Connection names, nor Te: trailers", function()
      local report = server:report(fn, { headers = { "X-Named: 1", table.unpack(HOP_HEADERS) } })
      assert_no_hop_headers(report.header_lines)
      assert.equal("1", report.headers["x-named"])
      assert.equal("trailers", server:report(fn, { headers = { Te = "trailers" } }).headers.te)
    end)

    it("replaces the client's call id and deadline", function()
      local function deadline() return os.date("!%Y-%m-%dT%H:%M:%SZ", os.time() + 100) end
      local earliest = os.date("!%Y-%m-%dT%H:%M:%SZ", os.time() + 99)
      local reply =
        server:invoke(fn, { steps = "report", headers = { "Fn-Call-Id: mine", "Fn-Deadline: never" } })
      local headers = steps.report(reply.body).headers
      assert.matches(CALL_ID, headers["fn-call-id"])
      assert.equal(reply.headers["fn-call-id"], headers["fn-call-id"])
      assert.matches("^[%d-]+T[%d:]+Z$", headers["fn-deadline"])
      assert.is_true(earliest <= headers["fn-deadline"] and headers["fn-deadline"] <= deadline())
    end)

    it("returns the function's headers, and 200 whatever Fn-Http-Status says", function()
      local sent =
        { "Fn-Http-Status: 404", "fn-fdk-version: 1", "Set-Cookie: a", "Set-Cookie: b", "Fn-Call-Id: own" }
      local reply = server:invoke(fn, with_headers(sent) .. " body=hi")
      expect.body(reply, "hi")
      assert.equal("404", reply.headers["fn-http-status"])
      assert.equal("1", reply.headers["fn-fdk-version"])
      assert.same({ "Set-Cookie: a", "Set-Cookie: b" }, lines_named(reply.header_lines, "Set-Cookie"))
      assert.matches(CALL_ID, reply.headers["fn-call-id"])
      assert.matches("^%a%a%a, %d%d %a%a%a %d%d%d%d [%d:]+ GMT$", reply.headers.date)
    end)

    it("drops the function's hop headers and keeps its Date", function()
      local date = "Date: Mon, 01 Jan 2024 00:00:00 GMT"
      local reply = server:invoke(fn, with_headers { date, table.unpack(HOP_HEADERS) })
      assert.equal(200, reply.status)
      assert_no_hop_headers(reply.header_lines)
      assert.same({ date }, lines_named(reply.header_lines, "Date"))
    end)

    for body, guess in pairs {
      ["plain words"] = "text/plain; charset=utf-8",
      ["<html><body>"] = "text/html; charset=utf-8",
      ["\0\1\2\3"] = "application/octet-stream",
    } do
      it(
        "guesses the missing type " .. guess,
        function() assert.equal(guess, server:invoke(fn, { body = body }).headers["content-type"]) end
      )
    end

    it("answers a detached call with 202 while the function still runs", function()
      local reply = server:invoke(fn, { steps = "hold=detached", headers = { "Fn-Invoke-Type: detached" } })
      assert.same({ 202, "" }, { reply.status, reply.body })
      assert.matches(CALL_ID, reply.headers["fn-call-id"])
      server:release "detached"
    end)
  end)

  describe("through a trigger", function()
    it("describes the request in Fn-Http headers", function()
      local sent =
        { "Host: shop.example", "Content-Type: a/b", "x-twice: a", "X-Twice: b", "Fn-Intent: posed" }
      local report = report_of_trigger("PATCH", { headers = sent, body = "four" }, "?q=%2F&r")
      local headers = report.headers
      assert.equal("POST /call HTTP/1.1", report.line)
      assert.same({ "PATCH", "httprequest" }, { headers["fn-http-method"], headers["fn-intent"] })
      assert.equal("http://shop.example/t/shop/a%20b/c?q=%2F&r", headers["fn-http-request-url"])
      assert.same({ "a/b", "4" }, { headers["content-type"], headers["fn-http-h-content-length"] })
      assert.equal("posed", headers["fn-http-h-fn-intent"])
      local twice = lines_named(report.header_lines, "Fn-Http-H-X-Twice")
      assert.same({ "Fn-Http-H-X-Twice: a", "Fn-Http-H-X-Twice: b" }, twice)
      assert.same({}, { headers["x-twice"], headers["fn-http-h-host"], headers["fn-http-h-content-type"] })
    end)

    it("drops the client's hop headers", function()
      local lines = report_of_trigger("GET", { headers = HOP_HEADERS }).header_lines
      assert_no_hop_headers(lines)
      assert_no_hop_headers(lines, "Fn-Http-H-")
    end)

    it("takes any usual method", function()
      for _, method in ipairs { "GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE" } do
        assert.equal(method, report_of_trigger(method, {}).headers["fn-http-method"])
      end
    end)

    it("returns the first Fn-Http-Status, the prefixed headers and the type alone", function()
      local sent =
        { "fn-http-status: 418", "Fn-Http-Status: 500", "fn-http-h-x-a: 1", "Fn-Http-H-X-A: 2", "X-B: 1" }
      local reply = trigger("GET", { steps = with_headers(sent) .. " header=Content-Type:a/b body=tea" })
      assert.same({ 418, "tea" }, { reply.status, reply.body })
      assert.matches(CALL_ID, reply.headers["fn-call-id"])
      assert.is_string(reply.headers.date)
      reply.headers["fn-call-id"], reply.headers.date = nil, nil
      assert.same({ ["x-a"] = "1, 2", ["content-type"] = "a/b", ["content-length"] = "3" }, reply.headers)
    end)

    it("prefers the prefixed type, in either order", function()
      local plain, prefixed = "Content-Type: a/plain", "Fn-Http-H-Content-Type: a/prefixed"
      for _, sent in ipairs { { plain, prefixed }, { prefixed, plain } } do
        assert.equal("a/prefixed", trigger("GET", { steps = with_headers(sent) }).headers["content-type"])
      end
    end)

    it("lets no prefixed header change the framing or the call id", function()
      local sent =
        { "Content-Length: 1", "Transfer-Encoding: chunked", "Fn-Call-Id: own", table.unpack(HOP_HEADERS) }
      local reply = trigger("GET", { steps = with_headers(sent, "Fn-Http-H-") .. " body=whole" })
      expect.body(reply, "whole")
      assert_no_hop_headers(reply.header_lines)
      assert.matches(CALL_ID, reply.headers["fn-call-id"])
    end)

    it("answers 200 if Fn-Http-Status is no positive integer", function()
      for _, status in ipairs { "teapot", "0", "-404", "" } do
        expect.body(trigger("GET", { steps = "body=hi header=Fn-Http-Status:" .. status }), "hi")
      end
    end)

    it("answers 502 if Fn-Http-Status is outside 200 to 599", function()
      for _, status in ipairs { 1, 100, 199, 600, 1000 } do
        local reply = trigger("GET", { steps = "header=Fn-Http-Status:" .. status })
        expect.error(reply, 502, "invalid function response")
      end
    end)
  end)

  it("is served by the same container until that has been idle for its idle_timeout", function()
    local brief = server:deploy { idle_timeout = 1 }
    local first, second = server:report(brief), server:report(brief)
    assert.same({ first.id, 2 }, { second.id, second.calls })
    wait.eventually(function() return #server:inspect(brief) == 0 end, "the idle container to go")
    assert.not_equal(first.id, server:report(brief).id)
  end)

  it("gets a container of its own while the others are busy", function()
    local busy = server:deploy {}
    local jobs, ids = {}, {}
    for i = 1, 3 do
      jobs[i] = server:invoke_later(busy, "report hold=busy")
    end
    server:held("busy", 3)
    server:release "busy"
    for _, job in ipairs(jobs) do
      local id = steps.report(job:result().body).id
      assert.is_nil(ids[id])
      ids[id] = true
    end
  end)

  it("sees an update or a deletion at once", function()
    local changing = server:deploy { config = { VERSION = "1" } }
    assert.equal("1", server:report(changing).env.VERSION)
    server:api("PUT", "/v2/fns/" .. changing.id, { config = { VERSION = "2" } })
    assert.equal(
      "2",
      steps.report(server:request("GET", changing.trigger_path, { steps = "report" }).body).env.VERSION
    )
    server:api("DELETE", "/v2/fns/" .. changing.id)
    expect.error(server:invoke(changing), 404, "Fn not found")
    expect.error(server:request("GET", changing.trigger_path), 404, "Trigger not found")
  end)
end)
