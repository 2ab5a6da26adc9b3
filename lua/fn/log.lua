-- The server's log.
local M = {}

---Which levels are written. Test it before building costly fields.
M.enabled = { debug = false, info = true, warn = true, error = true }

for level in pairs(M.enabled) do
  M[level] = function(message, fields)
    if not M.enabled[level] then return end
    local parts = { ("level=%s msg=%q"):format(level, message) }
    for name, value in pairs(fields or {}) do
      parts[#parts + 1] = ("%s=%q"):format(name, tostring(value))
    end
    io.stderr:write(table.concat(parts, " "), "\n")
  end
end

return M
