-- Internal. `fnserver library`: writes out the Lua that this executable holds, for editors and for reading.
local core = require "fn.core"
local uv = require "luv"

local M = { summary = "Write the Lua modules and their types to a folder, for your editor." }

---@param parser table
function M.define(parser) parser:argument("folder", "It gets a subfolder fn, whose files are overwritten.") end

---@param path string
---@param text string
---@return boolean? written, string? why_not
local function write(path, text)
  for slash in path:gmatch "()/" do
    uv.fs_mkdir(path:sub(1, tonumber(slash)), tonumber("777", 8)) -- a failure shows when the file is opened
  end
  local file <close>, why_not = io.open(path, "wb")
  if not file then return nil, why_not end
  local written, failure = file:write(text)
  if written then
    written, failure = file:flush()
  end
  return written and true, failure and ("%s: %s"):format(path, failure)
end

---@param args {folder: string}
---@return integer exit_status
function M.run(args)
  local folder = args.folder == "" and "." or args.folder
  for _, name in ipairs(core.embedded.names()) do
    if name:find "^fn/.*%.lua$" then
      local written, why_not = write(folder .. "/" .. name, assert(core.embedded.read(name)))
      if not written then
        io.stderr:write("fnserver: ", why_not, "\n")
        return 1
      end
    end
  end
  print(("Add %s to workspace.library in .luarc.json."):format(uv.fs_realpath(folder)))
  return 0
end

return M
