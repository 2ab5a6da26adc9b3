-- Internal. The command line.
local M = {}

---@param args string[]
---@return integer exit_status
function M.main(args)
  assert(args[1] == "test", "usage: fnserver test [BUSTED ARGUMENTS]")
  return require("fn.cli.test").run(table.move(args, 2, #args, 1, {}))
end

return M
