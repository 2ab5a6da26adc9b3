-- Internal. Matches the table that config.lua returns against the schema's keys.
local nearest = require "fn.config.nearest"
local schema = require "fn.config.settings"
local units = require "fn.config.units"

local M = {}

---@type table<string, "setting"|"section">
local KINDS = { hooks = "setting", policy = "setting" }
local KEYS_BY_VARIABLE = {}
for _, setting in ipairs(schema) do
  KINDS[setting.key] = "setting"
  if setting.env then KEYS_BY_VARIABLE[setting.env] = setting.key end
  for dot in setting.key:gmatch "()%." do
    KINDS[setting.key:sub(1, dot - 1)] = "section"
  end
end

---@param key string
---@return string prefix with its last dot, or ""
---@return string name
local function split(key) return key:match "^(.-)([^.]*)$" end

---How unlikely it is that `valid` was meant: the edits between them, and a half for a move to another section.
---@param key string
---@param valid string
---@return number
local function remoteness(key, valid)
  local prefix, name = split(key)
  local valid_prefix, valid_name = split(valid)
  local _, edits = nearest(name, { valid_name, valid })
  if prefix == valid_prefix then return edits end
  -- A name that is far from all others is more likely a bad guess in the right section.
  return edits <= 2 and edits + 0.5 or edits + #key
end

---@param key string
---@return string advice
local function advise(key)
  local prefix, name = split(key)
  if KEYS_BY_VARIABLE[name] then return ("did you mean %s?"):format(KEYS_BY_VARIABLE[name]) end
  local best, least = "", math.huge
  for valid in pairs(KINDS) do
    local score = remoteness(key, valid)
    if score < least or score == least and valid < best then
      best, least = valid, score
    end
  end
  local moves_up = prefix ~= "" and not best:find "%."
  return ("did you mean %s%s?"):format(best, moves_up and ", at the top level" or "")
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
