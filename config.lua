-- A tour of what this file can do. As it stands it changes nothing: take the dashes off what you want.
--
--   fnserver check    finds mistakes without starting
--   fnserver config   prints every setting and where it came from
--   fnserver --watch  reloads this file whenever you save it; so does SIGHUP
--
-- Flags beat FN_* variables, which beat this file. docs/scripting.md has the rest; examples/ has whole scripts.

---@type fn.ConfigFile
return {
  -- 1. Settings. Whoever reaches the API can run containers here, so the default address is loopback.
  -- listen = "127.0.0.1:8080",
  -- limits = { response_size = "6MiB" },
  -- timeouts = { pull = "10m", start = "5s" },

  -- 2. Policies. Each decision is one function, which answers at once. Nil leaves it to the default.
  policy = {
    -- Try a pull eight times, with longer and longer pauses.
    -- pull_retry = require("fn.backoff").exponential { first = "200ms", max = "10s", tries = 8 },

    -- Keep a container that was slow to start for an hour.
    -- keep_idle = function(container)
    --   if container.start_ms > 2000 then return "1h" end
    -- end,
  },

  -- 3. Hooks. Each is a function or a list of functions, and may wait for I/O. A mistake costs one call.
  hooks = {
    -- Before a container is chosen: reject the call, answer it, change it or send it elsewhere.
    -- request = function(call)
    --   if not call:header "X-Api-Key" then return call:reject(401, "key required") end
    -- end,

    -- The function has answered.
    -- after_call = function(call, reply) reply:set_header("X-Cold-Start", tostring(call.cold)) end,

    -- Once for every call, however it went. What is deferred runs after the reply.
    -- call_end = function(call)
    --   local usage = { fn = call.fn.id, status = call.status, ms = call.duration_ms }
    --   call:defer(function() require("fn.http").post("http://127.0.0.1:9000/usage", { json = usage }) end)
    -- end,

    -- The options are those of the engine's create request.
    -- container_create = function(container, options) options.Labels.app = container.app.name end,

    -- An app, fn or trigger is about to be created, updated or deleted.
    -- before_change = function(change)
    --   if change.kind == "app" and change.action == "delete" then change:reject(403, "apps are kept") end
    -- end,
  },
}
