local Server = require "spec.support.server"
local engine_proxy = require "spec.support.engine_proxy"
local files = require "spec.support.files"
local http = require "spec.support.http"
local process = require "spec.support.process"
local wait = require "spec.support.wait"

describe("/healthz and /readyz", function()
  local proxy, server, database

  local function becomes(status, checks)
    for _, path in ipairs { "/healthz", "/readyz" } do
      wait.eventually(function()
        local reply = server:request("GET", path)
        assert.same({ status = status == 200 and "ok" or "failing", checks = checks }, reply.json)
        return assert.equal(status, reply.status)
      end, path .. " to give " .. status)
    end
  end

  lazy_setup(function()
    proxy, database = engine_proxy.start(), files.scratch() .. "/fn.db"
    server = Server.start {
      env = { DOCKER_HOST = proxy.host, FN_DB_URL = "sqlite3://" .. database, FN_PROBE_TIMEOUT = "1s" },
    }
  end)

  after_each(function() proxy:heal() end)

  it("pass when the engine and the database answer", function()
    becomes(200, { engine = "ok", database = "ok" })
    assert.equal("no-store", server:request("HEAD", "/healthz").headers["cache-control"])
  end)

  it("fail while the engine is gone, and leave the reason to the log", function()
    proxy:refuse()
    becomes(503, { engine = "failing", database = "ok" })
    server:logged("a health check fails", "check=engine", "error=")
    assert.equal(200, server:request("GET", "/").status)
    proxy:heal()
    becomes(200, { engine = "ok", database = "ok" })
    server:logged("passes again", "check=engine")
  end)

  it("fail when the engine hangs, and ask it once for many probes", function()
    proxy:fail("/_ping", "hang")
    becomes(503, { engine = "failing", database = "ok" })
    local before = #proxy:requests "/_ping"
    for _, reply in ipairs(wait.together(50, function() return server:request("GET", "/readyz") end)) do
      assert.equal(503, reply.status)
    end
    assert.is_true(#proxy:requests "/_ping" - before < 10)
  end)

  it("fail while the database does", function()
    local function sql(text) process.output { "sqlite3", "-cmd", ".timeout 10000", database, text } end
    sql "ALTER TABLE schema_migrations RENAME TO moved"
    becomes(503, { engine = "ok", database = "failing" })
    sql "ALTER TABLE moved RENAME TO schema_migrations"
    becomes(200, { engine = "ok", database = "ok" })
  end)

  it("say that the node is stopping", function()
    server = server:restart { env = { DOCKER_HOST = proxy.host, FN_PROBE_TIMEOUT = "30s" } }
    local before = #proxy:requests "/_ping"
    proxy:fail("/_ping", "delay")
    local probe = wait.background(http.request, "GET", server.url .. "/readyz")
    wait.eventually(function() return #proxy:requests "/_ping" > before end)
    server:signal "sigterm"
    server:logged "shutting down"
    proxy:heal()
    assert.same({ 503, "stopping" }, { probe:result().status, probe:result().json.status })
    assert.equal(0, server:wait())
  end)

  it("ask an api node about its database alone", function()
    local api <close> = Server.start { env = { FN_NODE_TYPE = "api" } }
    assert.same({ status = "ok", checks = { database = "ok" } }, api:request("GET", "/readyz").json)
  end)
end)
