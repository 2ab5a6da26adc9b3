describe("Lua's allocator", function()
  it("keeps objects of every size whole while they grow, shrink and overflow the arena", function()
    math.randomseed(1)
    local kept = {}
    local function text(i) return string.char(i % 256):rep(i % 1200) end
    for round = 1, 120000 do
      local i = math.random(40000)
      local entry = kept[i] or { list = {} }
      if entry.text and entry.text ~= text(i) then error("object " .. i .. " was overwritten") end
      entry.text, entry.list[#entry.list + 1] = text(i), i
      kept[i] = round % 7 > 0 and entry or nil
    end
    assert.is_true(collectgarbage "count" > 20480)
    for i, entry in pairs(kept) do
      assert.is_true(entry.text == text(i) and entry.list[1] == i and entry.list[#entry.list] == i)
    end
  end)
end)
