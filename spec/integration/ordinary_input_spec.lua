local Server = require "spec.support.server"
local config = require "fn.config"
local files = require "spec.support.files"
local schema = require "fn.config.settings"

local BOM = "\u{feff}"

describe("management JSON", function()
  local server
  lazy_setup(function() server = Server.start { env = { FN_NODE_TYPE = "api" } } end)

  local function post(body) return server:request("POST", "/v2/apps", { body = body }) end

  it("may have a byte order mark, CRLF and accents, spelled out or escaped", function()
    local text =
      '{\r\n\t"name": "café",\r\n\t"config": {"CLÉ": "na\\u00efve \\ud83d\\ude00\\r\\n"}\r\n}\r\n'
    local created = post(BOM .. text).json
    local stored = server:api("GET", "/v2/apps?name=caf%C3%A9").items[1]
    assert.same(
      { created.id, "café", { ["CLÉ"] = "naïve 😀\r\n" } },
      { stored.id, stored.name, stored.config }
    )
  end)

  it("loses what follows the object, and has invalid UTF-8 replaced, as in Fn", function()
    local created = post('{"name":"x","config":{"A":"caf\xe9"}},"config":{"B":"b"}}').json
    assert.same({ A = "caf\u{fffd}" }, server:api("GET", "/v2/apps/" .. created.id).config)
  end)

  for name, case in pairs {
    ["a missing comma, after a byte order mark and CRLF"] = {
      BOM .. '{\r\n  "name": "a"\r\n  "config": {}\r\n}',
      "^line 3, column 3: expected ','",
    },
    ["a fault after accents, counted in characters"] = { '{"name":"ééé" x}', "^line 1, column 15: " },
    ["typographic quotes"] = { "{“name”: 1}", "^line 1, column 2: expected a name in double quotes" },
    ["UTF-16"] = { '\xff\xfe{\0"\0', "UTF%-16" },
    ["a field of the wrong type"] = { '{"config":{"PORT":80}}', '^config: expected a string for "PORT"$' },
  } do
    it("is refused in Fn's words, with a detail, for " .. name, function()
      local reply = post(case[1])
      assert.same({ 400, "Invalid JSON" }, { reply.status, reply.json.message })
      assert.matches(case[2], reply.json.detail)
    end)
  end
end)

describe("a config entry", function()
  local server
  lazy_setup(function() server = Server.start {} end)

  local NO_NAME = "Failed to create container: invalid environment variable"
  for _, case in ipairs {
    { "K", "secret\0", 500, "internal server error", '"K"', "the value holds a NUL character" },
    { "K\0", "secret", 500, "internal server error", '"K\\u0000"', "the key holds a NUL character" },
    { "", "secret", 502, NO_NAME, '""', "the key is empty" },
    { "=K", "secret", 502, NO_NAME, '"=K"', 'the key starts with "="' },
  } do
    local key, value, status, message, quoted, cause = table.unpack(case)
    it("is stored, and named by the call that it fails, if " .. cause, function()
      local fn = server:deploy { app = { config = { [key] = value } } }
      assert.same({ [key] = value }, fn.app.config)
      local reply = server:invoke(fn)
      local detail = ("config[%s]: cannot be an environment variable: %s"):format(quoted, cause)
      assert.same({ status, { message = message, detail = detail } }, { reply.status, reply.json })
      server:logged(cause:match "^[%a ]+")
      assert.is_nil(server:log():find "secret")

      server:api("PUT", "/v2/apps/" .. fn.app.id, { config = { [key] = "" } })
      assert.equal(200, server:invoke(fn).status)
    end)
  end

  it("fails no call if it is only unusual, or if a later one replaces it", function()
    local fn = server:deploy {
      app = { config = { K = "\0" } },
      config = { K = "fn", FN_TYPE = "\0", ["A=B"] = "c", ["a é"] = "d" },
    }
    local env = server:report(fn).env
    assert.same({ "fn", "sync", "B=c" }, { env.K, env.FN_TYPE, env.A })
  end)

  it("is named in the log if it is too long for Linux", function()
    local fits = ("x"):rep((128 << 10) - #"FITS=" - 1)
    assert.equal(200, server:invoke(server:deploy { config = { FITS = fits } }).status)
    server:invoke(server:deploy { config = { OVER = fits .. "x" } })
    server:logged "key=OVER"
    assert.is_nil(server:log():find "key=FITS")
  end)
end)

describe("a variable", function()
  local function settings(env)
    local path = files.write(files.scratch() .. "/config.lua", "return {}")
    return assert(config.load { path = path, getenv = function(name) return env[name] end }).settings
  end

  it("that is empty or blank counts as unset, unless emptiness has a meaning for it", function()
    for _, blank in ipairs { "", " \t\r\n" } do
      local env = {}
      for _, setting in ipairs(schema) do
        if setting.env and not setting.env_empty then
          env[setting.env], env[setting.env .. "_FILE"] = blank, blank
        end
      end
      assert.same(settings {}, settings(env))
    end
  end)

  it("may have white space around it, whatever its type", function()
    local plain, padded =
      {
        FN_PORT = "9000",
        FN_NODE_TYPE = "api",
        FN_IOFS_TMPFS = "true",
        FN_MAX_REQUEST_SIZE = "6MiB",
        FN_HTTP_IDLE_TIMEOUT = "90",
        FN_API_CORS_ORIGINS = "https://a.test,https://b.test",
        FN_DOCKER_NETWORKS = "a b",
        FN_DOCKER_AUTH = '{"auths":{}}',
        FN_DB_URL = "sqlite3:///tmp/données.db",
      }, {}
    for name, value in pairs(plain) do
      padded[name] = " \t" .. value .. " \r\n"
    end
    assert.equal(9000, settings(padded).port)
    assert.same(settings(plain), settings(padded))
  end)
end)
