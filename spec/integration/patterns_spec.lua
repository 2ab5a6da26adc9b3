local Server = require "spec.support.server"
local expect = require "spec.support.expect"
local steps = require "spec.support.steps"

describe("a trigger with a pattern", function()
  local FORGED =
    { "fn-param-id: forged", "Fn-Param-Other: forged", "Fn-Http-H-Fn-Param-Id: forged", "X-Kept: 1" }
  local server, fn

  local function add(source)
    local trigger = { name = source:gsub("%W", "_"), type = "http", source = source }
    trigger.app_id, trigger.fn_id = fn.app_id, fn.id
    return server:api("POST", "/v2/triggers", trigger)
  end

  local function parameters(report)
    local found = {}
    for name, value in pairs(report.headers) do
      if name:find "fn%-param" then found[name] = value end
    end
    return found
  end

  local function call(path, headers)
    local reply = server:request("GET", "/t/" .. fn.app.name .. path, { steps = "report", headers = headers })
    assert.equal(200, reply.status, reply.body)
    return steps.report(reply.body)
  end

  setup(function()
    server = Server.start()
    fn = server:deploy { memory = 32, source = "/users/{id}" }
    add "/files/*"
    add "/plain"
  end)

  it("gives the function its parameters, and the URL as it came", function()
    local report = call "/users/a%20b?x=1/2"
    assert.same({ ["fn-http-h-fn-param-id"] = "a b" }, parameters(report))
    assert.equal(
      server.url .. "/t/" .. fn.app.name .. "/users/a%20b?x=1/2",
      report.headers["fn-http-request-url"]
    )
    assert.same({ ["fn-http-h-fn-param-rest"] = "a/b.txt" }, parameters(call "/files/a/b.txt"))
    assert.same({ ["fn-http-h-fn-param-rest"] = "" }, parameters(call "/files/"))
  end)

  it("adds no header for a line break in the path", function()
    local headers = call("/users/1%0D%0AFn-Intent:%20x").headers
    assert.same(
      { "1%0D%0AFn-Intent: x", "httprequest" },
      { headers["fn-http-h-fn-param-id"], headers["fn-intent"] }
    )
  end)

  it("drops the parameters that a client sends, on every route", function()
    local report = call("/users/7", FORGED)
    assert.same({ ["fn-http-h-fn-param-id"] = "7" }, parameters(report))
    assert.equal("1", report.headers["fn-http-h-x-kept"])
    assert.same({}, parameters(call("/plain", FORGED)))
    assert.same({}, parameters(server:report(fn, { headers = FORGED })))
  end)

  it("answers 404 to a path that fits none", function()
    for _, path in ipairs { "/users", "/users/", "/users/7/", "/users%2F7", "/files", "" } do
      expect.error(server:request("GET", "/t/" .. fn.app.name .. path), 404, "Trigger not found")
    end
  end)

  it("yields to an exact source for as long as that exists", function()
    call "/users/me"
    local exact = add "/users/me"
    assert.same({}, parameters(call "/users/me"))
    server:api("DELETE", "/v2/triggers/" .. exact.id)
    assert.same({ ["fn-http-h-fn-param-id"] = "me" }, parameters(call "/users/me"))
  end)
end)
