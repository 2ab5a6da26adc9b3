-- Holds the tree to docs/architecture.md, and the manual to its links.
local files = require "spec.support.files"

local function sources(folder, ending)
  local texts = {}
  for _, path in ipairs(files.list(folder)) do
    if path:find(ending) then texts[path] = files.read(path) end
  end
  assert(next(texts), "no files under " .. folder)
  return texts
end

-- The name under lua/fn of the folder or the file.
local function unit_of(path) return path:match "^lua/fn/([%w_]+)" end

-- The number of each unit's row in the table of layers; those that it does not name are in the last.
local function read_layers()
  local layers, lowest = {}, nil
  for number, cell in files.read("docs/architecture.md"):gmatch "\n| (%d) | ([^|]*)|" do
    lowest = tonumber(number)
    for unit in cell:gmatch "`([%w_]+)`" do
      layers[unit] = lowest
    end
  end
  assert(layers.cli and lowest, "docs/architecture.md has no table of layers")
  return setmetatable(layers, { __index = function() return lowest end }), lowest
end

describe("the tree", function()
  local modules = sources("lua/fn", "%.lua$")

  it("imports only from lower layers", function()
    local layers, lowest = read_layers()
    local wrong = {}
    for path, text in pairs(modules) do
      local from = unit_of(path)
      for to in text:gmatch 'require[ (]"fn%.([%w_]+)' do
        if to ~= from and layers[to] <= layers[from] and layers[to] ~= lowest then
          wrong[#wrong + 1] = ("%s imports fn.%s"):format(path, to)
        end
      end
    end
    assert.same({}, wrong)
  end)

  it("marks as internal every module that the scripting page does not offer", function()
    local manual, unmarked = files.read "docs/scripting.md", {}
    for path, text in pairs(modules) do
      local unit = unit_of(path)
      local is_entry = path == ("lua/fn/%s.lua"):format(unit) or path == ("lua/fn/%s/init.lua"):format(unit)
      local is_public = unit == "policy" or is_entry and manual:find(('[`"]fn%%.%s[`"]'):format(unit))
      if
        unit ~= "types"
        and not is_public
        and not text:gsub("^%-%-%-@meta\n", ""):find "^%-%- Internal%."
      then
        unmarked[#unmarked + 1] = path
      end
    end
    assert.same({}, unmarked)
  end)

  it("includes Lua's headers only under csrc/bind", function()
    local wrong = {}
    for path, text in pairs(sources("csrc", "%.[ch]$")) do
      local includes = text:find "#include <lua%.h>" or text:find "#include <lauxlib%.h>"
      if includes and not path:find "^csrc/bind/" then wrong[#wrong + 1] = path end
    end
    assert.same({}, wrong)
  end)
end)

describe("the manual", function()
  local function has_heading(text, anchor)
    for heading in ("\n" .. text):gmatch "\n#+ ([^\n]+)" do
      if heading:lower():gsub("[^%w _-]", ""):gsub(" ", "-") == anchor then return true end
    end
    return false
  end

  it("links only to files and headings that exist", function()
    local pages, broken = sources("docs", "%.md$"), {}
    pages["./README.md"] = files.read "README.md"
    for path, text in pairs(pages) do
      for target, anchor in text:gsub("```.-```", ""):gmatch "%]%(([^:#)]*)#?([^:)]*)%)" do
        local file <close> = io.open(target == "" and path or path:match "^.*/" .. target)
        if not file or anchor ~= "" and not has_heading(file:read "a", anchor) then
          broken[#broken + 1] = ("%s: %s#%s"):format(path, target, anchor)
        end
      end
    end
    assert.same({}, broken)
  end)
end)
