local Server = require "spec.support.server"
local docker = require "spec.support.docker"
local files = require "spec.support.files"
local http = require "spec.support.http"
local metrics = require "spec.support.metrics"
local process = require "spec.support.process"
local socket = require "spec.support.socket"
local uv = require "luv"
local wait = require "spec.support.wait"

local MIB = 1024 * 1024

-- Fn's names, which promtool's lint objects to.
local FNS_OWN_NAMES = {
  "^fn_api_re%a+_count ",
  "^fn_calls ",
  "^fn_canceled ",
  "^fn_completed ",
  "^fn_errors ",
  "^fn_timeouts ",
  "^fn_server_busy ",
  "^fn_container_%a+_total ",
  "^fn_container_evictions ",
  "^fn_docker_",
  "^fn_image_cleaner_",
}

describe("/metrics", function()
  local server, fn

  local function deploy(fields)
    fields = fields or {}
    fields.memory = 64
    return server:deploy(fields)
  end

  -- How much each of these has grown while `body` ran.
  local function growth(names, body)
    local before, grown = metrics.scrape(server), {}
    body()
    local after = metrics.scrape(server)
    for _, name in ipairs(names) do
      local difference = after:value(name) - before:value(name)
      grown[name] = difference ~= 0 and difference or nil
    end
    return grown
  end

  lazy_setup(function()
    server = Server.start {
      env = { FN_MAX_TOTAL_MEMORY_BYTES = 64 * MIB },
      config = [[return { timeouts = { start = "10s" }, hooks = { request = function() end }, policy = {
        admit = function(call) return not call:header "X-Impatient" end,
      } }]],
    }
    fn = deploy()
  end)

  it("follows a container from its start until it is frozen", function()
    assert.equal(200, server:invoke(fn).status)
    assert.equal(200, server:invoke(fn).status)
    local own = { app_id = fn.app_id, fn_id = fn.id, image_name = fn.image }
    local scrape = metrics.reaches(server, "fn_container_paused_total", own, 1)
    for name, value in pairs {
      fn_container_busy_total = 0,
      fn_container_start_duration_seconds_count = 1,
      fn_container_wait_duration_seconds_count = 1,
      fn_container_busy_duration_seconds_count = 2,
    } do
      assert.equal(value, scrape:value(name, own), name)
    end
    assert.equal("gauge", scrape.types.fn_container_paused_total)
    assert.is_true(scrape:value("fn_container_start_duration_seconds_sum", own) > 5, "in milliseconds")
    local initialized = { fn_id = fn.id, container_uds_state = "initialized" }
    assert.equal(1, scrape:value("fn_container_uds_init_latency_count", initialized))
    for name, value in pairs {
      fn_calls = 2,
      fn_cold_starts_total = 1,
      fn_cold_start_duration_count = 1,
      fn_call_queue_duration_count = 2,
      fn_hook_duration_count = 2,
      fn_util_mem_used = 64 * MIB,
      fn_util_mem_avail = 0,
      fn_util_cpu_used = 0,
    } do
      assert.equal(value, scrape:value(name), name)
    end
  end)

  it("labels requests by route, status, blame and FDK", function()
    server:invoke(fn, "header=Fn-Fdk-Version:fdk-c/1.0")
    server:invoke(fn, "status=502")
    server:request("PUT", fn.trigger_path, { body = "" })
    server:request("PUT", "/t/" .. fn.app.name, { body = "" })
    server:request("GET", "/v2/apps/missing")
    server:request("GET", "/nowhere")
    local scrape = metrics.scrape(server)
    for _, labels in ipairs {
      { path = "/invoke/:fn_id", status = "200", blame = "user", fn_fdk_version = "fdk-c/1.0" },
      { path = "/invoke/:fn_id", status = "502", blame = "user", fn_fdk_version = "" },
      { method = "PUT", path = "/t/:app_name", status = "200", blame = "user" },
      { method = "GET", path = "/v2/apps/:app_id", status = "404", blame = "service" },
      { method = "GET", path = "invalid", status = "404" },
    } do
      assert.equal(1, scrape:value("fn_api_response_count", labels), labels.path)
      assert.equal(1, scrape:value("fn_api_latency_count", labels), labels.path)
    end
    assert.equal(2, scrape:value("fn_api_request_count", { method = "PUT", path = "/t/:app_name" }))
    assert.equal(scrape:value "fn_api_response_count" + 1, scrape:value "fn_api_request_count")
  end)

  it("shows what waits and runs, and counts each call in one outcome", function()
    local other = deploy { timeout = 1 }
    local outcomes =
      { "fn_calls", "fn_completed", "fn_errors", "fn_timeouts", "fn_canceled", "fn_server_busy" }
    local grown = growth(outcomes, function()
      assert.equal(502, server:invoke(fn, "status=502").status)
      local held = server:invoke_later(fn, "hold=a")
      server:held "a"
      assert.equal(503, server:invoke(other, { headers = { ["X-Impatient"] = "1" } }).status)

      local leaving = server:connect()
      leaving:send(http.format("POST", other.path, { body = "" }))
      local scrape = metrics.reaches(server, "fn_container_wait_total", { fn_id = other.id }, 1)
      assert.same({ 1, 1 }, { scrape:value "fn_queued", scrape:value "fn_running" })
      assert.equal(1, scrape:value("fn_container_busy_total", { fn_id = fn.id }))
      leaving:close()
      metrics.reaches(server, "fn_queued", nil, 0)
      server:release "a"
      assert.equal(200, held:result().status)
      assert.equal(504, server:invoke(other, "idle").status)
    end)
    assert.same(
      { fn_calls = 5, fn_completed = 1, fn_errors = 1, fn_timeouts = 1, fn_canceled = 1, fn_server_busy = 1 },
      grown
    )
    local scrape = metrics.scrape(server)
    assert.equal(1, scrape:value("fn_call_failures_total", { cause = "timeout" }))
    assert.equal(1, scrape:value("fn_container_evictions", { fn_id = fn.id, image_name = fn.image }))
    assert.equal(0, scrape:value "fn_running")
  end)

  it("shows a start that timed out", function()
    local slow = deploy { start = "idle", annotations = { ["fnserver/start_timeout"] = "100ms" } }
    assert.equal(504, server:invoke(slow).status)
    local labels = { fn_id = slow.id, container_uds_state = "timedout" }
    metrics.reaches(server, "fn_container_uds_init_latency_count", labels, 1)
  end)

  it("keeps a function from using up the series with FDK versions", function()
    for i = 1, 40 do
      server:invoke(fn, "header=Fn-Fdk-Version:v" .. i .. "%22")
    end
    local scrape = metrics.scrape(server)
    assert.equal(9, scrape:value("fn_api_response_count", { fn_fdk_version = "other" }))
  end)

  it("shows connections, tasks and bodies come and go", function()
    local before = metrics.reaches(server, "fn_http_connections", nil, 1)
    local upload = server:connect()
    upload:send(http.format("POST", fn.path, { headers = { ["Content-Length"] = 64 * MIB } }))
    upload:send(("x"):rep(8 * MIB))
    local during = wait.eventually(function()
      local scrape = metrics.scrape(server)
      return scrape:value "fn_body_disk_bytes" + scrape:value "fn_body_memory_bytes" >= 8 * MIB and scrape
    end)
    assert.equal(2, during:value "fn_http_connections")
    assert.is_true(during:value "fn_tasks" > 1 and before:value "fn_lua_heap_bytes" > 100000)
    upload:close()
    metrics.reaches(server, "fn_body_disk_bytes", nil, 0)
    metrics.reaches(server, "fn_http_connections", nil, 1)
  end)

  it("passes promtool, but for the names that are Fn's", function()
    local result = process.run({ "promtool", "check", "metrics" }, { input = metrics.scrape(server).text })
    assert.equal(3, result.status, result.stderr) -- it was parsed, and has lint
    for complaint in result.stderr:gmatch "[^\n]+" do
      local expected = false
      for _, pattern in ipairs(FNS_OWN_NAMES) do
        expected = expected or complaint:find(pattern) and complaint:find "suffix"
      end
      assert.truthy(expected, complaint)
    end
  end)

  it("is scraped by Prometheus", function()
    local folder, port = files.scratch(), socket.free_port()
    local job = "{job_name: fn, scrape_interval: 1s, static_configs: [{targets: ['127.0.0.1:%d']}]}"
    files.write(folder .. "/prometheus.yml", ("scrape_configs: [" .. job .. "]\n"):format(server.port))
    local prometheus = process.start {
      "prometheus",
      "--config.file=" .. folder .. "/prometheus.yml",
      "--storage.tsdb.path=" .. folder .. "/data",
      "--web.listen-address=127.0.0.1:" .. port,
    }
    finally(function() prometheus:kill() end)
    local stored = wait.eventually(function()
      local reply = http.request("GET", ("http://127.0.0.1:%d/api/v1/query?query=fn_calls"):format(port))
      return reply.json.data.result[1].value[2]
    end, "Prometheus to have a sample", 60000)
    assert.equal(metrics.scrape(server):value "fn_calls", tonumber(stored))
  end)

  it("forgets a function once it has been deleted", function()
    assert.truthy(metrics.scrape(server).text:find(fn.id, 1, true))
    server:api("DELETE", "/v2/apps/" .. fn.app_id)
    wait.eventually(function() return not metrics.scrape(server).text:find(fn.id, 1, true) end)
  end)
end)

describe("the number of series", function()
  it("is bounded, and shrinks again when they are unused", function()
    local server <close> =
      Server.start { env = { FN_METRICS_MAX_FUNCTIONS = 1, FN_METRICS_EXPIRY = "200ms" } }
    local first, second = server:deploy { memory = 64 }, server:deploy { memory = 64 }
    server:invoke(first)
    server:invoke(second)
    local scrape = metrics.reaches(server, "fn_container_paused_total", nil, 2)
    assert.equal(1, scrape:value("fn_container_paused_total", { fn_id = first.id }))
    assert.equal(1, scrape:value("fn_container_paused_total", { fn_id = "other" }))

    server:api("PUT", "/v2/fns/" .. first.id, { memory = 65 }) -- its container goes
    metrics.reaches(server, "fn_container_paused_total", { fn_id = first.id }, nil)
    metrics.reaches(server, "fn_api_latency_count", { path = "/invoke/:fn_id" }, nil)
    server:invoke(first)
    metrics.reaches(server, "fn_container_paused_total", { fn_id = first.id }, 1)
  end)
end)

describe("the process collector", function()
  it("reports the server, and the listed processes while they run", function()
    local name = docker.unique_name()
    local command = files.scratch() .. "/" .. name
    assert(uv.fs_symlink("/bin/sh", command))
    local watched = process.start { command, "-c", "kill -STOP $$" }
    local server <close> =
      Server.start { env = { FN_NODE_TYPE = "api", FN_PROCESS_COLLECTOR_LIST = name .. " no.such fn" } }
    local prefix = name:gsub("-", "_")
    local scrape = wait.eventually(function()
      local found = metrics.scrape(server)
      return found:value(prefix .. "_process_open_fds") and found
    end)
    assert.near(os.time(), scrape:value(prefix .. "_process_start_time_seconds"), 120)
    assert.near(server.process:memory "VmRSS", scrape:value "fn_process_resident_memory_bytes", 8 * MIB)
    assert.is_true(scrape:value "fn_process_open_fds" < scrape:value "fn_process_max_fds")
    assert.is_true(
      scrape:value "fn_process_virtual_memory_bytes" < scrape:value "fn_process_virtual_memory_max_bytes"
    )
    assert.equal("counter", scrape.types.fn_process_cpu_seconds_total)
    assert.is_nil(scrape:value "no_such_process_open_fds")
    assert.is_nil(scrape:value "fn_calls", "an api node has no calls")
    watched:kill()
    metrics.reaches(server, prefix .. "_process_open_fds", nil, nil)
  end)

  it("takes an empty list for none, and not for the default", function()
    local function processes(value)
      local function getenv(name) return name == "FN_PROCESS_COLLECTOR_LIST" and value or nil end
      local path = files.write(files.scratch() .. "/config.lua", "return {}")
      return assert(require("fn.config").load { path = path, getenv = getenv }).settings.metrics.processes
    end
    assert.same({}, processes "")
    assert.same({ "dockerd", "docker-containerd" }, processes(nil))
  end)
end)
