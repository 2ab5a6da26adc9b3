-- Internal. Matches the table that config.lua returns against the schema's keys.
local nearest = require "fn.config.nearest"
local schema = require "fn.config.settings"
local units = require "fn.config.units"

local M = {}

---@type table<string, "setting"|"section">
local KINDS = { hooks = "setting", policy = "setting" }
for _, setting in ipairs(schema) do
  KINDS[setting.key] = "setting"
  for dot in setting.key:gmatch "()%." do
    KINDS[setting.key:sub(1, dot - 1)] = "section"
  end
end

---@param key string
---@return string prefix with its last dot, or ""
---@return string name
local function split(key) return key:match "^(.-)([^.]*)$" end

---@param key string
---@return string advice
local function advise(key)
  local prefix, name = split(key)
  local all, siblings, elsewhere = {}, {}, {}
  for valid in pairs(KINDS) do
    local valid_prefix, valid_name = split(valid)
    all[#all + 1] = valid
    if valid_prefix == prefix then siblings[#siblings + 1] = valid end
    if valid_name == name then elsewhere[#elsewhere + 1] = valid end
  end
  for _, setting in ipairs(schema) do
    if setting.env == name then elsewhere[#elsewhere + 1] = setting.key end
  end
  local sibling, edits = nearest(key, siblings)
  if #elsewhere == 0 and edits > 2 then
    -- It may be both misspelt and misplaced, or be a section and a name run together.
    local least = math.min(edits, 3)
    table.sort(all)
    for _, valid in ipairs(all) do
      local _, apart = nearest(name, { valid, (select(2, split(valid))) })
      if apart < least then
        elsewhere[1], least = valid, apart
      end
    end
  end
  table.sort(elsewhere)
  return ("did you mean %s?"):format(
    #elsewhere > 0 and table.concat(elsewhere, " or ") or sibling or nearest(key, all)
  )
end

---@param section table
---@param prefix string
---@param found table<string, any>
---@param faults string[]
local function collect(section, prefix, found, faults)
  for name, value in pairs(section) do
    local key = type(name) == "string" and prefix .. name
    if not key then
      local place = prefix == "" and "" or prefix:sub(1, -2) .. ": "
      faults[#faults + 1] = ("%s%s has no key; write name = value"):format(place, units.describe(value))
    elseif not KINDS[key] then
      faults[#faults + 1] = ("%s: unknown key; %s"):format(key, advise(key))
    elseif found[key] ~= nil then
      faults[#faults + 1] = key .. ": set twice"
    elseif KINDS[key] == "setting" then
      found[key] = value
    elseif type(value) == "table" then
      collect(value, key .. ".", found, faults)
    else
      faults[#faults + 1] = ("%s: expected a table of settings, got %s"):format(key, units.describe(value))
    end
  end
end

---@param returned table
---@return table<string, any> values by dotted key, with `hooks` and `policy`
---@return string[] faults
function M.flatten(returned)
  local found, faults = {}, {}
  collect(returned, "", found, faults)
  table.sort(faults)
  return found, faults
end

---@param settings fn.Settings
---@param key string
---@return table section the table that holds the key; made if missing
---@return string name
local function locate(settings, key)
  local prefix, name = split(key)
  for part in prefix:gmatch "[^.]+" do
    settings[part] = settings[part] or {}
    settings = settings[part]
  end
  return settings, name
end

---@param settings fn.Settings
---@param key string
---@return any
function M.get(settings, key)
  local section, name = locate(settings, key)
  return section[name]
end

---@param settings fn.Settings
---@param key string
---@param value any
function M.set(settings, key, value)
  local section, name = locate(settings, key)
  section[name] = value
end

return M
