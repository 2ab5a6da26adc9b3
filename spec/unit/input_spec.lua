local input = require "fn.model.input"

describe("a stored config", function()
  it("opens whatever follows its value", function()
    for _, cell in ipairs { '{"a":"1"}', '{"a":"1"}\n', '{"a":"1"} x', '{"a":"1"}\n{"b":"2"}' } do
      assert.same({ a = "1" }, (input.read("config", cell)), cell)
    end
    assert.same({}, (input.read("config", "null x")))
  end)
end)
