-- Internal. Finds the name that a misspelt one was meant to be.

---Insertions, deletions, substitutions and swaps of neighbours that turn `a` into `b`.
---@param a string
---@param b string
---@return integer
local function distance(a, b)
  local rows = { [0] = {} }
  for j = 0, #b do
    rows[0][j] = j
  end
  for i = 1, #a do
    local row, above = { [0] = i }, rows[i - 1]
    for j = 1, #b do
      row[j] = math.min(above[j] + 1, row[j - 1] + 1, above[j - 1] + (a:byte(i) == b:byte(j) and 0 or 1))
      if i > 1 and j > 1 and a:byte(i) == b:byte(j - 1) and a:byte(i - 1) == b:byte(j) then
        row[j] = math.min(row[j], rows[i - 2][j - 2] + 1)
      end
    end
    rows[i] = row
  end
  return rows[#a][#b]
end

---Letter case is ignored. Of equally near names, the first in the alphabet wins.
---@param name any
---@param valid_names string[]
---@return string? nearest nil only if there are no valid names
---@return number distance how many edits away it is
return function(name, valid_names)
  for _, valid in ipairs(valid_names) do
    if valid == name then return valid, 0 end -- the usual case; measuring every name takes milliseconds
  end
  local wanted = tostring(name):sub(1, 100):lower()
  local best, least = nil, math.huge
  for _, valid in ipairs(valid_names) do
    local edits = distance(wanted, valid:lower())
    if edits < least or edits == least and valid < best then
      best, least = valid, edits
    end
  end
  return best, least
end
