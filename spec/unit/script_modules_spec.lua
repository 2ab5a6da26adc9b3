local backoff = require "fn.backoff"
local check = require "fn.script.check"
local crypto = require "fn.crypto"
local json = require "fn.json"
local kv = require "fn.kv"
local store = require "fn.script.kv_store"
local wait = require "spec.support.wait"

describe("the check of hooks and policies", function()
  it("accepts functions, lists and nothing", function()
    assert.same({}, check(nil, nil))
    assert.same({}, check({ request = print, call_end = { print, print }, stop = {} }, { evict = print }))
  end)

  it("names each fault, and the nearest valid name", function()
    assert.same(
      {
        "hooks.Request: unknown name; did you mean hooks.request?",
        "hooks.after_call: must be a function or a list of functions, not true",
        "hooks.call_end[2]: must be a function, not nil",
        'hooks.stop: must be a list of functions, but has the key "a"',
        "policy.evict: must be a function, not a table",
        "policy.keepidle: unknown name; did you mean policy.keep_idle?",
      },
      check(
        { Request = print, after_call = true, call_end = { print, nil, print }, stop = { a = print } },
        { evict = { print }, keepidle = print }
      )
    )
    assert.same({ "hooks: must be a table, not a function" }, check(print, nil))
  end)
end)

describe("fn.backoff", function()
  local temporary, lasting = { temporary = true }, { temporary = false }

  local function pauses(policy, err)
    local list = {}
    repeat
      list[#list + 1] = policy(#list + 1, err)
    until not list[#list]
    return list
  end

  it("pauses alike, or longer and longer up to a cap, until the tries are spent", function()
    assert.same({ 1000, 1000, false }, pauses(backoff.constant { delay = "1s", tries = 3 }, temporary))
    local doubling = backoff.exponential { first = "200ms", max = "1s", tries = 6, jitter = 0 }
    assert.same({ 200, 400, 800, 1000, 1000, false }, pauses(doubling, temporary))
    assert.equal(10000, backoff.exponential { tries = math.huge, jitter = 0 }(5000))
  end)

  it("takes up to half off at random", function()
    local policy, lowest, highest = backoff.exponential { first = 1000 }, math.huge, 0
    for _ = 1, 1000 do
      local ms = policy(1, temporary)
      lowest, highest = math.min(lowest, ms), math.max(highest, ms)
    end
    assert.is_true(lowest >= 500 and lowest < 600 and highest > 900 and highest <= 1000)
  end)

  it("retries only temporary errors, unless told which", function()
    assert.is_false(backoff.constant { delay = 1 }(1, lasting))
    local contrary = backoff.constant { delay = 1, retriable = function(err) return not err.temporary end }
    assert.same({ 1, false }, { contrary(1, lasting), contrary(1, temporary) })
  end)

  it("refuses wrong options", function()
    for fault, options in pairs {
      ["did you mean 'first'"] = { frist = 1 },
      ["max: .* is no time"] = { max = "soon" },
      ["first must be finite"] = { first = "never" },
      ["tries must be 1 or more"] = { tries = 0 },
      ["jitter must be from 0 to 1"] = { jitter = 2 },
    } do
      assert.error_matches(function() backoff.exponential(options) end, fault)
    end
  end)
end)

describe("fn.crypto", function()
  it("gives the digests of FIPS 180 and the HMACs of RFC 2202 and RFC 4231", function()
    assert.equal("ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad", crypto.sha256 "abc")
    assert.equal("47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=", crypto.sha256("", "base64"))
    local data = "what do ya want for nothing?"
    assert.equal("effcdf6ae5eb2fa2d27416d5f184df9c259a7c79", crypto.hmac("sha1", "Jefe", data))
    assert.equal(
      "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
      crypto.hmac("sha256", "Jefe", data)
    )
    assert.equal(64, #crypto.hmac("sha512", "", "", "raw"))
  end)

  it("compares whole strings, and finds nil equal to nothing", function()
    assert.is_true(crypto.equal("a\0b", "a\0b"))
    for _, pair in ipairs { { "a\0b", "a\0c" }, { "ab", "a" }, { nil, "" }, {} } do
      assert.is_false(crypto.equal(pair[1], pair[2]))
    end
  end)

  it("makes random bytes", function()
    assert.equal(32, #crypto.random(16))
    assert.not_equal(crypto.random(16), crypto.random(16))
  end)

  it("refuses wrong arguments", function()
    assert.error_matches(function() crypto.hmac("md5", "k", "d") end, "md5")
    assert.error_matches(function() crypto.hmac("sha256", nil, "d") end, "key must be a string")
    assert.error_matches(function() crypto.sha256("d", "HEX") end, "encoding must be")
    assert.error_matches(function() crypto.random(0) end, "from 1 to 1024")
  end)
end)

describe("fn.kv", function()
  before_each(function() store.shared:clear() end)

  it("keeps copies of data, false and JSON's marks included", function()
    local value = json.decode '{"a":[],"b":null,"c":{"d":1}}'
    kv.set("k", value)
    value.c.d = 2
    kv.get("k").c.d = 3
    assert.equal('{"a":[],"b":null,"c":{"d":1}}', json.encode((kv.get "k")))
    kv.set("k", false)
    assert.same({ false, math.huge }, { kv.get "k" })
    kv.set("k", nil)
    assert.is_nil(kv.get "k")
  end)

  it("forgets a key when its time is up; adding does not renew it", function()
    kv.set("short", 1, 1)
    wait.eventually(function() return kv.get "short" == nil end)
    assert.equal(1, kv.incr("count", 1, "1m"))
    assert.equal(6, kv.incr("count", 5, "1h"))
    assert.is_true(select(2, kv.get "count") <= 60000)
  end)

  it("refuses what is not data, and keeps the old value", function()
    local loop = {}
    loop[1], loop[2] = loop, loop
    kv.set("k", "text")
    assert.error_matches(function() kv.set("k", { print }) end, "cannot keep a function")
    assert.error_matches(function() kv.set("k", loop) end, "contains itself")
    assert.error_matches(function() kv.incr "k" end, "the value of 'k' must be a number")
    assert.error_matches(function() kv.get(nil) end, "key must be a string")
    assert.equal("text", (kv.get "k"))
  end)

  it("drops what was used longest ago when it is full, and refuses what could never fit", function()
    local small = store.new(4500)
    for _, key in ipairs { "a", "b", "c" } do
      small:set(key, ("x"):rep(1000), math.huge)
    end
    small:get "a"
    small:set("d", ("x"):rep(1000), math.huge)
    assert.is_nil(small:get "b")
    assert.same(
      { nil, "the value is larger than scripts.kv_size" },
      { small:set("c", ("x"):rep(5000), math.huge) }
    )
    assert.is_nil(small:get "c")
    assert.truthy(small:get "a" and small:get "d")
  end)

  it("takes no more memory than its size, give or take", function()
    collectgarbage()
    local small, before = store.new(1 << 20), collectgarbage "count"
    for i = 1, 50000 do
      small:set("key" .. i, i % 2 == 0 and i or { name = "n" .. i }, 60000)
    end
    collectgarbage()
    assert.is_true(collectgarbage "count" - before < 1.5 * 1024)
  end)
end)
