local scripted = require "spec.support.scripted"
local stub = require "spec.support.stub"
local wait = require "spec.support.wait"

describe("policies on a real server", function()
  local server

  setup(function() server = scripted.start { env = { FN_MAX_TOTAL_MEMORY_BYTES = 300 << 20 } } end)

  local function deploy() return server:deploy { memory = 16 } end

  it("admit refuses a call, or bounds its wait", function()
    server:configure [[return { policy = {
      admit = function(call) return ({ never = false, briefly = 20 })[call:header "X-Wait" or ""] end,
      launch = function(pool) return pool.containers == 0 end,
    } }]]
    local fn = deploy()
    local first = server:invoke_later(fn, "hold=admit")
    server:held "admit"
    local patient = server:invoke_later(fn)
    assert.equal(503, server:invoke(fn, { headers = { ["X-Wait"] = "never" } }).status)
    assert.equal(503, server:invoke(fn, { headers = { ["X-Wait"] = "briefly" } }).status)
    server:release "admit"
    assert.same({ 200, 200 }, { first:result().status, patient:result().status })
  end)

  it("launch starts containers that no call asked for", function()
    local fn = deploy()
    server:configure(([[return { policy = {
      launch = function(pool) if pool.fn.id == %q then return pool.containers < 3 end end,
    } }]]):format(fn.id))
    server:invoke(fn)
    wait.eventually(function() return #server:inspect(fn) == 3 end)
  end)

  it("freeze decides whether an idle container stops", function()
    local frozen, running = deploy(), deploy()
    server:configure(([[return { agent = { freeze_after = "never" }, policy = { freeze = function(container)
      note("asked", { fn = container.fn.id, state = container.state })
      return container.fn.id == %q and 0
    end } }]]):format(frozen.id))
    local states = {}
    server:invoke(frozen)
    server:invoke(running)
    server:noted("asked", "fn", frozen.id)
    server:configure [[return { agent = { freeze_after = "never" }, hooks = {
      call_end = function(call) note("thaw", { fn = call.fn.id, thawed = call.thaw_ms > 0 }) end,
    } }]]
    for i, fn in ipairs { frozen, running } do
      server:invoke(fn)
      states[i] = server:noted("thaw", "fn", fn.id).thawed
    end
    assert.same({ true, false }, states)
  end)

  it("keep_idle removes a container long before its idle_timeout, also one that is warm already", function()
    server:configure "return {}"
    local fn = server:deploy { memory = 16, idle_timeout = 3600 }
    server:invoke(fn)
    assert.equal(1, #server:inspect(fn))
    server:configure "return { policy = { keep_idle = function() return 0 end } }"
    wait.eventually(function() return #server:containers() == 0 end)
  end)

  it("evict chooses who makes room", function()
    server:configure [[return { policy = { evict = function(candidates)
      for _, container in ipairs(candidates) do
        if container.fn.name == "newer" then return { container } end
      end
    end } }]]
    local older, newer = server:deploy { memory = 100 }, server:deploy { memory = 100, name = "newer" }
    local kept = server:report(older).id
    server:invoke(newer)
    assert.equal(200, server:invoke(server:deploy { memory = 110 }).status)
    assert.same({}, server:inspect(newer))
    assert.equal(kept, server:report(older).id)
  end)

  it("network places a container", function()
    server:configure 'return { policy = { network = function() return "bridge" end } }'
    local fn = deploy()
    server:invoke(fn)
    assert.equal("bridge", server:inspect(fn)[1].HostConfig.NetworkMode)
  end)

  it("pull_retry decides which failures are tried again, and how often", function()
    local registry <close> = stub.start(function(request)
      if request.path == "/v2/" then return request:reply(200) end
      request:reply(404, { errors = { { code = "MANIFEST_UNKNOWN", message = "manifest unknown" } } })
    end)
    server:configure [[return { policy = { pull_retry = require("fn.backoff").constant {
      delay = 1,
      tries = 3,
      retriable = function(err) note("pull failed", { temporary = err.temporary }); return true end,
    } } }]]
    local reply = server:invoke(server:deploy { memory = 16, image = registry.address .. "/absent:1" })
    assert.matches("^Failed to pull image", reply.json.message)
    server:noted("pull failed", "temporary", false)
    assert.equal(2, #server:notes "pull failed")
  end)

  it("pool_key keeps callers in containers of their own", function()
    server:configure 'return { policy = { pool_key = function(call) return call:header "X-Tenant" end } }'
    local fn, ids = deploy(), {}
    for i, tenant in ipairs { "a", "b", "a" } do
      ids[i] = server:report(fn, { headers = { ["X-Tenant"] = tenant } }).id
    end
    assert.equal(ids[1], ids[3])
    assert.not_equal(ids[1], ids[2])
  end)

  it("that fail are logged, counted and replaced by the defaults", function()
    server:configure [[return { scripts = { cpu_time = 20 }, policy = {
      admit = function() error "oops" end,
      launch = function() return "yes" end,
      keep_idle = function() return 0 / 0 end,
      freeze = function() sleep(1) end,
      network = function() while true do end end,
      pool_key = function(call) call:reject(400, "not here") end,
    } }]]
    assert.equal(200, server:invoke(deploy()).status)
    for _, policy in ipairs { "admit", "launch", "keep_idle", "freeze", "network", "pool_key" } do
      assert.matches(
        "^config.lua:%d: ",
        server:noted("policy failed; the default decides", "policy", policy).error
      )
      assert.is_true(server:metric(('fn_policy_failures_total{policy="%s"}'):format(policy)) >= 1)
    end
  end)
end)
