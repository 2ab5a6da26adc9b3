-- A server whose config.lua a spec replaces while it runs.
local Server = require "spec.support.server"
local files = require "spec.support.files"
local json = require "fn.json"
local wait = require "spec.support.wait"

local M = {}

-- One line, so that line numbers in the log are those of the spec's text.
local PRELUDE = 'local kv, sleep = require "fn.kv", require "fn.sleep"; '
  .. 'local function note(name, fields) require("fn.log").info(name, fields) end; '

-- The server logs JSON. Besides a server's own methods it has those below.
function M.start(options)
  options = options or {}
  options.env = options.env or {}
  options.env.FN_LOG_FORMAT, options.config = "json", PRELUDE .. (options.config or "return {}")
  options.env.FN_DOCKER_NETWORKS = "none" -- containers come and go faster without the bridge
  local server = Server.start(options)

  -- The fields of each line so far with this message; a config writes one with `note(message, fields)`.
  function server:notes(message)
    local found = {}
    for line in self:log():gmatch "([^\n]+)\n" do
      local fields = line:find(message, 1, true) and json.decode(line)
      if fields and fields.msg == message then found[#found + 1] = fields end
    end
    return found
  end

  -- Waits for such a line whose `field` has this value, and returns its fields.
  function server:noted(message, field, value)
    return wait.eventually(function()
      for _, fields in ipairs(self:notes(message)) do
        if not field or fields[field] == value then return fields end
      end
      error("the log ends:\n" .. self:log():sub(-3000), 0)
    end, "the note " .. message)
  end

  function server:write_config(text) files.write(self.folder .. "/config.lua", PRELUDE .. text) end

  -- Puts this text in force. It has the locals kv, sleep and note.
  function server:configure(text)
    local function reloads() return select(2, self:log():gsub('"config reloaded"', "")) end
    local before = reloads()
    self:write_config(text)
    self:signal "sighup"
    wait.eventually(function() return assert(reloads() > before, self:log():sub(-3000)) end)
  end

  -- The value of a series in /metrics, such as 'calls{app="a"}'; nil if there is none.
  function server:metric(series)
    local text = self:request("GET", "/metrics").body
    local _, last = text:find("\n" .. series .. " ", 1, true)
    return last and tonumber(text:match("%S+", last))
  end

  return server
end

return M
