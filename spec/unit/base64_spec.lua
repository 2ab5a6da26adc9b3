local base64 = require "fn.base64"

describe("fn.base64", function()
  it("matches the vectors of RFC 4648", function()
    local vectors = { "Zg==", "Zm8=", "Zm9v", "Zm9vYg==", "Zm9vYmE=", "Zm9vYmFy", [0] = "" }
    for length, encoded in pairs(vectors) do
      assert.equal(encoded, base64.encode(("foobar"):sub(1, length)))
      assert.equal(("foobar"):sub(1, length), base64.decode(encoded))
    end
  end)

  it("has two alphabets", function()
    assert.equal("+/8=", base64.encode "\251\255")
    assert.equal("-_8=", base64.encode("\251\255", true))
  end)

  it("reads back any bytes, padded or not", function()
    math.randomseed(64)
    for length = 0, 200 do
      local bytes = (" "):rep(length):gsub(".", function() return string.char(math.random(0, 255)) end)
      local encoded = base64.encode(bytes, length % 2 == 0)
      assert.equal(bytes, base64.decode(encoded))
      assert.equal(bytes, base64.decode((encoded:gsub("=", ""))))
    end
  end)

  it("takes a large body within a hook's budget", function()
    local body = ("\0\255x"):rep(1 << 20)
    local function recode(call) call:set_body(base64.decode(base64.encode(body))) end
    local server <close> = require("fn.testing").start { hooks = { request = recode } }
    assert.is_true(server:call().body == body)
  end)

  it("refuses what is not base 64", function()
    for _, text in ipairs { "Z", "Zg=", "Z===", "====", "Zg==Zg==", "Zm 9v", "Zm9v\n", "Zm9\255" } do
      assert.is_nil(base64.decode(text), text)
    end
  end)
end)
