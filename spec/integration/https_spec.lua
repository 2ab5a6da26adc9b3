local Server = require "spec.support.server"
local files = require "spec.support.files"
local http = require "spec.support.http"
local json = require "fn.json"
local process = require "spec.support.process"
local steps = require "spec.support.steps"
local uv = require "luv"
local wait = require "spec.support.wait"

describe("HTTPS", function()
  local folder, env, server, fn, url

  local function make_certificate(name)
    local request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$0 "
      .. "-addext subjectAltName=IP:127.0.0.1 -keyout $0.key -out $0.crt"
    process.output({ "sh", "-c", request, name }, { cwd = folder })
  end

  local function install(certificate, key)
    files.write(env.FN_HTTPS_CERTIFICATE, files.read(("%s/%s.crt"):format(folder, certificate)))
    files.write(env.FN_HTTPS_KEY, files.read(("%s/%s.key"):format(folder, key)))
  end

  local function command(trusted, path, ...)
    return {
      "curl",
      "-sSN",
      "--noproxy",
      "*",
      "--cacert",
      ("%s/%s.crt"):format(folder, trusted),
      url .. path,
      ...,
    }
  end

  local function curl(path, ...) return process.output(command("first", path, ...)) end

  local function accepts(trusted) return process.run(command(trusted, "/version")).status == 0 end

  setup(function()
    folder = files.scratch()
    env = { FN_HTTPS_CERTIFICATE = folder .. "/in-use.crt", FN_HTTPS_KEY = folder .. "/in-use.key" }
    make_certificate "first"
    make_certificate "second"
    install("first", "first")
    server = Server.start()
    fn = server:deploy { memory = 64 }
    server = server:restart { env = env, ready = function(it) return it:log():find "Fn serving on" end }
    url = server.url:gsub("^http", "https")
  end)

  it("serves TLS 1.2 and 1.3, and keeps the connection", function()
    for _, version in ipairs { "1.2", "1.3" } do
      local output =
        curl("/version", url .. "/", "--tlsv" .. version, "--tls-max", version, "-w", "<%{num_connects}>")
      assert.matches('"version".*<1>.*"hello".*<0>$', output)
    end
  end)

  it("puts its scheme in endpoints and in the function's URL", function()
    local annotations = json.decode(curl("/v2/fns/" .. fn.id)).annotations
    assert.equal(url .. fn.path, annotations["fnproject.io/fn/invokeEndpoint"])
    local report = steps.report(curl(fn.trigger_path, "-H", "X-Steps: report"))
    assert.equal(url .. fn.trigger_path, report.headers["fn-http-request-url"])
  end)

  it("carries a large body both ways, whole or streamed, with a length or in chunks", function()
    local sent = uv.random(65521):rep(200)
    local from, to = files.write(folder .. "/sent", sent), folder .. "/received"
    for _, header in ipairs {
      "Expect:",
      "Transfer-Encoding: chunked",
      "X-Steps: header=Content-Type:text/event-stream",
    } do
      curl(fn.path, "--data-binary", "@" .. from, "-o", to, "-H", header)
      assert.is_true(files.read(to) == sent, header)
      os.remove(to)
    end
  end)

  it("passes a stream on as it is written, and cuts it when the function dies", function()
    local asked = "X-Steps: header=Content-Type:text/event-stream body=tick pieces=1 unfinished=hold=a"
    for _, version in ipairs { "--http1.1", "--http1.0" } do
      local client = process.start(command("first", fn.trigger_path, "-H", asked, version, "--no-alpn"))
      wait.eventually(function() return client:stdout() == "tick" end, "the first piece")
      server:release("a", "exit=1")
      assert.is_not.equal(0, client:wait(), version)
    end
  end)

  it("closes a connection that speaks plain HTTP, and goes on", function()
    local connection <close> = server:connect()
    connection:send(http.format("GET", "/version"))
    assert.is_nil((connection:read_to_end():find "version"))
    assert.is_true(accepts "first")
  end)

  it("keeps its certificate when the new one does not fit its key", function()
    install("second", "first")
    server:signal "sighup"
    server:logged("the old certificate stays in force", "in-use.key")
    assert.is_true(accepts "first")
  end)

  it("takes a new certificate at SIGHUP, while a call goes on under the old", function()
    local client = process.start(command("first", fn.trigger_path, "-H", "X-Steps: hold=b body=done"))
    server:held "b"
    install("second", "second")
    server:signal "sighup"
    server:logged "certificate reloaded"
    assert.same({ true, false }, { accepts "second", accepts "first" })
    server:release "b"
    assert.same({ 0, "done" }, { client:wait(), client:stdout() })
  end)

  it("does not start without its certificate", function()
    local failing = Server.spawn { env = { FN_HTTPS_CERTIFICATE = folder .. "/missing.crt" } }
    assert.equal(1, failing:wait())
    assert.matches("missing.crt: No such file", failing:log(), 1, true)
  end)
end)
