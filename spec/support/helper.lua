-- Loaded by busted before any spec.
local busted = require "busted"
local cleanup = require "spec.support.cleanup"

busted.subscribe({ "file", "end" }, function(file)
  for _, message in ipairs(cleanup.run()) do
    busted.publish({ "error", "file" }, file, nil, message, {})
  end
  return nil, true
end, { priority = 1 })
