-- Prints figures, and holds them to their targets.
local M = {}

M.missed = {}

function M.median(samples)
  local sorted = table.move(samples, 1, #samples, 1, {})
  table.sort(sorted)
  return (sorted[(#sorted + 1) // 2] + sorted[#sorted // 2 + 1]) / 2, sorted[1], sorted[#sorted]
end

local function format(value) return (value >= 100 and "%.0f" or "%.3g"):format(value) end

-- Prints each contestant's median and spread, and returns the medians by name.
function M.show(title, samples)
  local names, medians = {}, {}
  for name in pairs(samples) do
    names[#names + 1] = name
  end
  table.sort(names)
  print(title)
  for _, name in ipairs(names) do
    local median, least, most = M.median(samples[name])
    local spread = #samples[name] > 1 and ("(%s to %s)"):format(format(least), format(most)) or ""
    medians[name] = median
    print(("  %-28s %9s  %s"):format(name, format(median), spread))
  end
  return medians
end

local function judge(what, value, met, target)
  print(("  %s: %s (target: %s) %s"):format(what, format(value), target, met and "ok" or "MISSED"))
  if not met then table.insert(M.missed, what) end
end

function M.note(what, value) print(("  %s: %s"):format(what, format(value))) end

-- Both pass over a ratio to a contestant that is not there.
function M.at_most(what, value, limit)
  if value then judge(what, value, value <= limit, "at most " .. format(limit)) end
end

function M.at_least(what, value, limit)
  if value then judge(what, value, value >= limit, "at least " .. format(limit)) end
end

function M.ratio(value, base) return base and value / base end

-- The median of the ratios between two contestants' turns in the same round.
function M.ratio_by_round(samples, base)
  local ratios = {}
  for round, sample in ipairs(samples) do
    ratios[round] = sample / base[round]
  end
  return (M.median(ratios))
end

return M
