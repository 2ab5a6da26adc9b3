-- Internal. What the doctor runs in its container: it listens in the socket folder, as a function would.
local uv = require "luv"

local M = {}

---A file that the doctor puts in the folder.
M.MARKER = "marker"
---The exit status if that file is not there.
M.NOT_SHARED = 3

---Ends the container even if the doctor was killed.
local LIFETIME_MS = 60000

---@param folder string
---@return integer exit_status
function M.run(folder)
  if not uv.fs_stat(folder .. "/" .. M.MARKER) then return M.NOT_SHARED end
  local listener, draft = assert(uv.new_pipe()), folder .. "/draft.sock"
  local ok, why = listener:bind(draft)
  if not ok then
    io.stderr:write("cannot make a socket: ", why, "\n")
    return 1
  end
  assert(listener:listen(1, function() end))
  assert(uv.fs_chmod(draft, tonumber("666", 8)))
  assert(uv.fs_rename(draft, folder .. "/lsnr.sock"))
  uv.sleep(LIFETIME_MS)
  return 0
end

return M
