local Server = require "spec.support.server"
local Trial = require "spec.support.faults.trial"
local databases = require "spec.support.databases"
local docker = require "spec.support.docker"
local files = require "spec.support.files"
local http = require "spec.support.http"
local process = require "spec.support.process"
local uv = require "luv"
local wait = require "spec.support.wait"

describe("a server that", function()
  Trial.specify(it, require "spec.support.faults.descriptors")

  it("gets SIGKILL during calls and writes", function()
    local trial <close> = Trial.start()
    trial:survive(function()
      local frozen = trial:deploy()
      assert.equal(200, (trial:call(frozen)))
      trial:await_freeze(frozen)
      local busy, starting = trial:deploy(), trial:deploy { start = "hold=a" }
      local calls = { trial:call_later(busy, "hold=a"), trial:call_later(starting) }
      trial.server:held("a", 2)
      for _ = 1, 3 do
        trial:crash()
        trial.load:progress "writer"
      end
      assert.same({ "lost", "lost" }, { calls[1]:result(), (calls[2]:result()) })
    end)
  end)

  it("gets SIGKILL during a create, which the engine finishes after the restart", function()
    local trial <close> = Trial.start()
    trial:survive(function()
      trial.engine:fail("/create$", "delay", 1)
      local created = trial.engine:expect "/create$"
      local call = trial:call_later(trial:deploy())
      local create = created()
      trial:crash()
      assert.equal("lost", (call:result()))
      trial.server:logged "removing containers that were left behind"
      trial.engine:heal()
      wait.eventually(function() return create.task:ended() end, "the engine's answer")
    end)
  end)

  it("spares the containers of a server that has taken over its label", function()
    local trial <close> = Trial.start()
    local function plant(instance)
      local labels =
        { "fn-agent-classifier=" .. trial.server.label, "fn-agent-instance=" .. instance:rep(32) }
      return docker.cli("create", "--label", labels[1], "--label", labels[2], docker.image())
    end
    local later, earlier = plant "f", plant "0"
    trial.engine:fail("/create$", "cut", 1) -- which leaves it in doubt, so that it sweeps
    assert.equal(500, trial.server:invoke(trial.steady).status)
    wait.eventually(function() return not docker.inspect(earlier) end, "a sweep")
    trial.server:stop()
    assert.same({ later }, trial.server:containers())
  end)

  it("is stopped while its clients stall", function()
    local config = 'return { timeouts = { shutdown_transfer = "200ms" } }'
    local server <close> = Server.start { config = config }
    local fn = server:deploy()
    local upload = http.format("POST", fn.path, { body = "never whole" })
    for _, size in ipairs { 0, 30, -3 } do
      assert(server:connect():send(upload:sub(1, size)))
    end
    for _, steps in ipairs {
      "bytes=30000000",
      "header=Content-Type:text/event-stream bytes=65536 pieces=99999",
    } do
      local connection = server:connect()
      connection:send(http.format("POST", fn.path, { body = "", headers = { ["X-Steps"] = steps } }))
      assert.matches("^HTTP/1.1 200", connection:read_until "\r\n")
    end
    server:signal "sigterm"
    assert.equal(0, server:wait())
    assert.same({ {}, {} }, { server:containers(), files.list(server.sockets) })
  end)
end)

describe("a full disk", function()
  -- A server with a small tmpfs at `folder`, which it alone sees, and which goes with it.
  local function on_small_disk(folder, env)
    local script = 'mount -t tmpfs -o size=4m small "$0" && exec "$1"'
    local command = { "unshare", "--mount", "sh", "-c", script, folder, Server.executable }
    if uv.getuid() ~= 0 then table.insert(command, 2, "--map-root-user") end
    return Trial.start { command = command, env = env }
  end

  -- Takes all the room, and whatever is freed later, until a client has met `outcome`.
  local function fill(trial, folder, outcome)
    local path = ("/proc/%d/root%s/filler"):format(trial.server.process.pid, folder)
    local filler = assert(uv.fs_open(path, "a", tonumber("600", 8)))
    local filling = wait.background(function()
      while true do
        if not uv.fs_write(filler, ("x"):rep(65536)) then wait.sleep(5) end
      end
    end)
    trial:suffer(outcome)
    trial.load:progress("invoker", "trigger", "detached")
    filling:cancel()
    assert(uv.fs_close(filler))
    assert(os.remove(path))
  end

  it("under the database fails writes, and no call", function()
    local folder = files.scratch()
    local trial <close> = on_small_disk(folder, { FN_DB_URL = "sqlite3://" .. folder .. "/fn.db" })
    trial:survive(function()
      fill(trial, folder, 500)
      assert.matches("^writer", trial.load.failures[500])
      trial.server:logged "database or disk is full"
    end)
  end)

  it("under the body files fails large bodies alone", function()
    local folder = files.scratch()
    local trial <close> = on_small_disk(folder, { FN_BODY_PATH = folder })
    trial:survive(function()
      assert.equal(503, (trial:call(trial:deploy(), "bytes=5000000")))
      fill(trial, folder, 503)
      assert.matches("^uploader.*No room to hold the body", trial.load.failures[503])
    end)
  end)
end)

describe("a database that", function()
  local CALLERS = { "invoker", "trigger", "detached", "uploader" }

  local function calls_go_on(trial)
    trial:suffer(500)
    trial.load:progress(table.unpack(CALLERS))
    assert.matches("^writer", trial.load.failures[500])
  end

  it("is locked", function()
    local database = databases.sqlite():create()
    local trial <close> = Trial.start { env = { FN_DB_URL = database.url, FN_DB_TIMEOUT = "3s" } }
    trial:survive(function()
      local script = ".timeout 30000\nBEGIN EXCLUSIVE;\n"
        .. "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n;\n"
      local holder = process.start({ "sqlite3", database.path }, { input = script })
      calls_go_on(trial)
      holder:kill()
    end)
  end)

  it("loses its file for a while", function()
    local database = databases.sqlite():create()
    local trial <close> = Trial.start { env = { FN_DB_URL = database.url, FN_DB_CACHE_TTL = "50ms" } }
    trial:survive(function()
      assert(os.rename(database.path, database.path .. ".away"))
      calls_go_on(trial)
      assert.is_nil((uv.fs_stat(database.path)))
      assert(os.rename(database.path .. ".away", database.path))
    end)
  end)

  it("is gone for longer than records are cached", function()
    local postgres = databases.postgres()
    local env = { FN_DB_URL = postgres:create().url, FN_DB_CACHE_TTL = "50ms" }
    local trial <close> = Trial.start { env = env, sockets = 3 }
    trial:survive(function()
      postgres:stop()
      calls_go_on(trial)
      postgres:start()
    end)
  end)
end)
