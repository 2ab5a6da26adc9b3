-- Internal. Which node runs a call's hooks: each runs on the first node whose config has it.
local outcome = require "fn.cluster.outcome"

local NAMES = { "request", "before_call", "after_call", "call_end" }
local BITS = { request = 1, before_call = 2, after_call = 4, call_end = 8 }

local M = {}

M.ALL = NAMES

local names_of = setmetatable({}, { __mode = "k" }) ---@type table<fn.Scripts, string[]>
local views_of = setmetatable({}, { __mode = "k" }) ---@type table<fn.Scripts, table<integer, fn.Scripts>>

---@param scripts fn.Scripts
---@return string[] names of the call hooks that it has
function M.names(scripts)
  if not names_of[scripts] then names_of[scripts] = select(2, scripts:without(NAMES)) end
  return names_of[scripts]
end

---@param scripts fn.Scripts
---@param skipped integer a sum of BITS
---@return fn.Scripts view shares all else with `scripts`
local function view(scripts, skipped)
  views_of[scripts] = views_of[scripts] or {}
  local known = views_of[scripts][skipped]
  if known then return known end
  local names = {}
  for name, bit in pairs(BITS) do
    if skipped & bit ~= 0 then names[#names + 1] = name end
  end
  local function call_end(self, call)
    local refused = outcome.is_refusal(call, call.error)
    return scripts.call_end(refused and view(scripts, skipped | BITS.call_end) or self, call)
  end
  known = rawset(scripts:without(names), "call_end", call_end)
  views_of[scripts][skipped] = known
  return known
end

---The scripts as a runner's call sees them: without the named hooks, and without `call_end` for a refusal.
---@param scripts fn.Scripts
---@param names string[]
---@return fn.Scripts
function M.without(scripts, names)
  if not next(scripts.has) then return scripts end
  local skipped = 0
  for _, name in ipairs(names) do
    skipped = skipped | (BITS[name] or 0)
  end
  return view(scripts, skipped)
end

return M
