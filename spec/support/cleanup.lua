-- What to undo when the spec file ends, however it ends.
local M = {}

local pending = {}

function M.add(undo) pending[#pending + 1] = undo end

-- Undoes everything, the newest first. Returns the messages of the steps that raised.
function M.run()
  local failures = {}
  while #pending > 0 do
    local ok, failure = pcall(table.remove(pending))
    if not ok then failures[#failures + 1] = tostring(failure) end
  end
  return failures
end

return M
