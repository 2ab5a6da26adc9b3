local files = require "spec.support.files"
local labels = require "fn.node.label"
local uv = require "luv"

describe("a server's label", function()
  local folder

  before_each(function() folder = files.scratch() end)

  local function on_host(address, given)
    return assert(labels.claim({ containers = { label = given }, sockets = { path = folder } }, address)).label
  end

  local function in_container(given)
    local settings = { containers = { label = given }, sockets = { path = folder, engine_path = "volume" } }
    return labels.claim(settings, "0.0.0.0:8080")
  end

  local function crash(claim) assert(uv.fs_close(claim.fd)) end

  it("is the one that the settings give", function()
    assert.equal("mine", on_host("127.0.0.1:1", "mine"))
    assert.equal("mine", in_container("mine").label)
    assert.same({}, files.list(folder))
  end)

  it("follows the address on a host", function()
    assert.equal(on_host "127.0.0.1:1", on_host "127.0.0.1:1")
    assert.not_equal(on_host "127.0.0.1:1", on_host "127.0.0.1:2")
    assert.same({}, files.list(folder))
  end)

  it("differs between containers that run side by side, and is reused after a stop", function()
    local first, second = in_container(), in_container()
    assert.not_equal(first.label, second.label)
    second:release()
    assert.equal(second.label, in_container().label)
    assert.equal(2, #files.list(folder))
  end)

  it("is that of a crashed server rather than of one that stopped", function()
    for crashed = 1, 3 do
      folder = files.scratch()
      local claims = { in_container(), in_container(), in_container() }
      table.sort(claims, function(a, b) return a.label < b.label end)
      for i, claim in ipairs(claims) do
        local finish = i == crashed and crash or claim.release
        finish(claim)
      end
      assert.equal(claims[crashed].label, in_container().label)
    end
  end)

  it("is not kept in a link", function()
    local target = files.write(folder .. "/other", "untouched")
    assert(uv.fs_symlink(target, folder .. "/fnserver-abc.label"))
    assert.not_equal("fnserver-abc", in_container().label)
    assert.equal("untouched", files.read(target))
  end)

  it("names the setting if the folder is missing", function()
    folder = folder .. "/missing"
    local claim, why = in_container()
    assert.is_nil(claim)
    assert.matches("FN_IOFS_PATH.*ENOENT", why)
  end)
end)
