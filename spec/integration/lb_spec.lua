-- An lb, over runners that the spec plays.
local Server = require "spec.support.server"
local cluster = require "spec.support.cluster"
local expect = require "spec.support.expect"
local files = require "spec.support.files"
local http = require "spec.support.http"
local metrics = require "spec.support.metrics"
local socket = require "spec.support.socket"
local stub_server = require "spec.support.stub"
local wait = require "spec.support.wait"

local TOKEN = "a-token-for-the-api-node"
local HEAD = { result_start = { http = { status_code = 200 } } }
local SUCCESS = { finished = { success = true } }
local REFUSAL = { finished = { error_code = 503, error_str = "Timed out - server too busy" } }
local DETACHED = { headers = { ["Fn-Invoke-Type"] = "detached" } }

local function says(text)
  return function(stream) cluster.answer(stream, HEAD, { data = { data = text } }, SUCCESS) end
end
local function refuses(stream) cluster.answer(stream, REFUSAL) end

describe("an lb", function()
  local api, first, second, lb, fn

  local function start_lb(runners, options)
    options.env = options.env or {}
    options.env.FN_RUNNER_API_TOKEN = TOKEN
    return cluster.lb(api, runners, options)
  end

  local function attempts() return { #first.attempts, #second.attempts } end

  setup(function()
    api = cluster.api { env = { FN_API_TOKEN = TOKEN } }
    function api:api(method, path, object)
      return self:request(method, path, { json = object, headers = { Authorization = "Bearer " .. TOKEN } }).json
    end
    fn = api:deploy {
      image = "any:1",
      timeout = 1,
      config = { A = "fn" },
      annotations = { b = { 2 } },
      app = { config = { A = "app", B = "app" }, annotations = { a = 1, b = 1 } },
    }
    first, second = cluster.fake_runner(), cluster.fake_runner()
    lb = start_lb({ first, second }, {
      env = { FN_MAX_REQUEST_SIZE = 100000, FN_RID_HEADER = "X-Request-Id" },
      config = [[return { policy = {
        place = function(runners) return runners end,
        place_retry = function(placement) return placement.round < 3 and 1 end,
      } }]],
    })
  end)

  before_each(function()
    first.attempts, first.play, second.attempts, second.play = {}, says "first", {}, says "second"
  end)

  it("sends Fn's call model", function()
    local reply = lb:request(
      "PUT",
      fn.trigger_path .. "?q=1",
      { body = "hi", headers = { "X-A: 1", "X-A: 2", "X-Request-Id: r1" } }
    )
    expect.body(reply, "first")
    local attempt = first.attempts[1]
    local model, url = attempt.model, lb.url .. fn.trigger_path .. "?q=1"
    assert.same({ "hi", "r1" }, { attempt.body, attempt.metadata.fn_request_id })
    assert.same({ reply.headers["fn-call-id"], "running", "sync", "PUT", url, "any:1", 1, 30, 128 }, {
      model.id,
      model.status,
      model.type,
      model.method,
      model.url,
      model.image,
      model.timeout,
      model.idle_timeout,
      model.memory,
    })
    assert.same(
      { fn.app.id, fn.app.name, fn.id, fn.trigger.id },
      { model.app_id, model.app_name, model.fn_id, model.trigger_id }
    )
    assert.same(
      { A = "fn", B = "app", FN_APP_ID = fn.app.id, FN_FN_ID = fn.id, FN_MEMORY = "128", FN_TYPE = "sync" },
      model.config
    )
    assert.same({ a = 1, b = { 2 } }, model.annotations)
    assert.same(
      { { "1", "2" }, { url } },
      { model.headers["Fn-Http-H-X-A"], model.headers["Fn-Http-Request-Url"] }
    )
  end)

  it("gives the 404s of a full node, and finds any source", function()
    expect.error(lb:request("POST", "/invoke/%3Fa", { body = "" }), 404, "Fn not found")
    expect.error(lb:request("GET", "/t/nobody/x"), 404, "App not found")
    expect.error(lb:request("GET", fn.trigger_path .. "%3Fa"), 404, "Trigger not found")
    for source, path in pairs {
      ["/"] = "",
      ["/a?b#c%d"] = "/a%3Fb%23c%25d",
      ["/a/../b"] = "/a/../b",
      ["/u/{id}"] = "/u/7",
    } do
      local other = api:deploy { image = "any:1", source = source }
      expect.body(lb:request("GET", "/t/" .. other.app.name .. path), "first")
      assert.equal(other.trigger.id, first.attempts[#first.attempts].model.trigger_id)
    end
  end)

  it("enforces the request limit before it asks a runner", function()
    local chunked = ("%x\r\n%s\r\n0\r\n\r\n"):format(100001, ("x"):rep(100001))
    local reply = lb:invoke(fn, { body = chunked, headers = { ["Transfer-Encoding"] = "chunked" } })
    expect.error(reply, 413, "Request content too large")
    assert.same({ 0, 0 }, attempts())
  end)

  it("cuts a streamed reply whose pieces add up to more than the limit", function()
    local strict <close> = start_lb({ first }, { env = { FN_MAX_RESPONSE_SIZE = 10 } })
    local headers = { { key = "Content-Type", value = "text/event-stream" } }
    local piece, runner_side = { data = { data = "123456" } }, nil
    first.play = function(stream)
      runner_side = stream
      stream:send("RunnerMsg", { result_start = { http = { status_code = 200, headers = headers } } })
      stream:send("RunnerMsg", piece)
      stream:read()
    end
    local client <close> = strict:connect()
    client:send(http.format("POST", "/invoke/" .. fn.id, { body = "" }))
    assert(client:read_until "123456\r\n")
    wait.run(cluster.answer, runner_side, piece, SUCCESS)
    assert.equal("", client:read(100) or "")
  end)

  it("sends the whole body again after either kind of refusal", function()
    local content = ("abc"):rep(30000)
    for _, refusal in ipairs { refuses, function(stream) stream:finish(503) end } do
      first.play = refusal
      expect.body(lb:invoke(fn, { body = content }), "second")
      assert.equal(content, table.remove(second.attempts).body)
    end
  end)

  it("goes round until `place_retry` gives up", function()
    first.play, second.play = refuses, refuses
    local reply = lb:invoke(fn)
    expect.error(reply, 503, "Timed out - server too busy")
    assert.same({ "15", { 3, 3 } }, { reply.headers["retry-after"], attempts() })
    assert.equal(1, metrics.scrape(lb):value "fn_lb_placer_timeout_count")
  end)

  it("never offers again a call that may have run", function()
    local function sends(...)
      local messages = { ... }
      return function(stream) cluster.answer(stream, table.unpack(messages)) end
    end
    local timed_out = { finished = { error_code = 504, error_str = "Timed out" } }
    local internal = "500 internal server error"
    for play, expected in pairs {
      [function() end] = internal,
      [function(stream) stream:finish(14, "unavailable") end] = internal,
      [sends(HEAD)] = internal,
      [sends(HEAD, SUCCESS, HEAD)] = internal,
      [sends({ data = { data = "x" } }, SUCCESS)] = internal,
      [sends { result_start = { http = { headers = { { key = "A", value = "1\r\nB: 2" } } } } }] = internal,
      [sends { finished = { error_code = 0, error_str = "secret" } }] = internal,
      [sends { finished = { error_code = 502 } }] = "502 Unknown Error From Pure Runner",
      [sends(HEAD, { data = { data = "x" } }, timed_out)] = "504 Timed out",
      [sends(HEAD, REFUSAL)] = "503 Timed out - server too busy",
    } do
      first.play, first.attempts = play, {}
      local reply = lb:invoke(fn)
      assert.same({ expected, { 1, 0 } }, { reply.status .. " " .. reply.json.message, attempts() })
    end
  end)

  it("limits how long a call is placed, and a detached call's acknowledgement", function()
    local hasty <close> = start_lb({ first }, {
      config = [[return { timeouts = { placement = 100, detached_placement = 50, headroom = 1 } }]],
    })
    first.play = refuses
    expect.error(hasty:invoke(fn), 503, "Timed out - server too busy")
    assert.equal("no runner took the detached call in time", hasty:invoke(fn, DETACHED).json.detail)
    first.play = function(stream) stream:read() end
    expect.error(hasty:invoke(fn, DETACHED), 500, "Unable to service the request for the reservation period")
    assert.matches("^%d+S$", first.attempts[#first.attempts].metadata["grpc-timeout"])
  end)

  it("spreads calls with `naive`, and keeps a fn on one runner with `ch`", function()
    for placer, expected in pairs { naive = 2, ch = 1 } do
      local placing <close> = start_lb({ first, second }, { env = { FN_PLACER = placer } })
      metrics.reaches(placing, "fn_lb_runners", { state = "connected" }, 2)
      first.attempts, second.attempts = {}, {}
      for _ = 1, 40 do
        placing:invoke(fn)
      end
      assert.equal(expected, math.min(#first.attempts, 1) + math.min(#second.attempts, 1))
    end
  end)

  it("finds runners by a DNS name", function()
    local finding <close> = start_lb(
      {},
      { env = { FN_RUNNER_DNS = second.address:gsub("^[%d.]+", "localhost") } }
    )
    expect.body(finding:invoke(fn), "second")
  end)

  it("follows a function that names runners, and keeps them while it fails", function()
    local list = files.write(files.scratch() .. "/runners", first.address)
    local finding <close> = start_lb({}, {
      config = ([[return { cluster = { discovery_interval = 10, discover = function()
        local file <close> = assert(io.open %q)
        return { file:read "l" or error "empty" }
      end } }]]):format(list),
    })
    local held
    first.play = function(stream)
      held = true
      wait.eventually(function() return #second.attempts > 0 end, "a call on the other runner")
      says "first"(stream)
    end
    local under_way = finding:invoke_later(fn)
    wait.eventually(function() return held end, "the call to reach the runner")
    files.write(list, second.address)
    finding:logged("no longer listed", first.address)
    expect.body(finding:invoke(fn), "second")
    expect.body(under_way:result(), "first")
    files.write(list, "not an address")
    finding:logged("cannot discover runners", "is no runner's address")
    expect.body(finding:invoke(fn), "second")
  end)

  it("is not ready without a runner, or with the wrong token", function()
    assert.equal(200, lb:request("GET", "/readyz").status)
    local lost <close> = cluster.lb(api, { { address = "127.0.0.1:" .. socket.free_port() } })
    assert.same({ api = "failing", runners = "failing" }, lost:request("GET", "/readyz").json.checks)
    expect.error(lost:invoke(fn), 500, "internal server error")
    lost:logged("the api node answered", "401")
  end)

  it("asks the api node through HTTP_PROXY, and leaves the variables as they are", function()
    local proxy <close> = stub_server.start(function(request) request:reply(404) end)
    local proxied <close> = start_lb({ first }, {
      env = { FN_RUNNER_API_URL = "http://api.test", HTTP_PROXY = "http://" .. proxy.address },
      config = [[return { hooks = { start = function() assert(not os.getenv "http_proxy") end } }]],
    })
    expect.error(proxied:invoke(fn), 404, "Fn not found")
    assert.equal("http://api.test/v2/fns/" .. fn.id, proxy.requests[#proxy.requests].target)
  end)

  it("does not start without an api node or runners", function()
    for missing, other in pairs {
      FN_RUNNER_API_URL = "FN_RUNNER_ADDRESSES",
      FN_RUNNER_ADDRESSES = "FN_RUNNER_API_URL",
    } do
      local value = other == "FN_RUNNER_API_URL" and api.url or first.address
      local server = Server.spawn { env = { FN_NODE_TYPE = "lb", [other] = value } }
      assert.equal(1, server:wait())
      assert.matches(missing, server:log())
    end
  end)
end)
