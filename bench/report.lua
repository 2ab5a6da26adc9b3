-- busted's output handler for the benchmarks, which print their own figures.
local busted = require "busted"
local figures = require "bench.figures"

return function()
  local handler = require "busted.outputHandlers.base"()
  io.stdout:setvbuf "line"
  busted.subscribe({ "suite", "end" }, function()
    for _, list in ipairs { handler.failures, handler.errors } do
      for _, failure in ipairs(list) do
        print(("Could not measure %s: %s"):format(failure.name, failure.message))
      end
    end
    if #figures.missed > 0 then
      print("Targets missed: " .. table.concat(figures.missed, "; "))
      os.exit(1)
    end
    return nil, true
  end)
  return handler
end
