-- Internal. `fnserver ping`: a health check for the image, which has no other HTTP client.
local remote = require "fn.cli.remote"

return {
  summary = "Exit with 0 if a running server answers.",
  needs_config = true,
  define = remote.define,
  run = remote.command(function(server)
    local answer, why = server:fetch "/version"
    return answer and true, why
  end),
}
