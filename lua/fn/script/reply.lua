-- Internal. A reply as `after_call` sees it: fn.HookReply.
local arguments = require "fn.script.arguments"
local message = require "fn.script.message"

local REPLY <const>, SCRIPTS <const> = 1, 2

---@param view any
---@return any never
local function refuse_use(view)
  if type(view) ~= "table" then error("a reply's methods are called with a colon: reply:header(name)", 0) end
  error("this reply has been sent: it can be used only while after_call runs", 0)
end

---@param view any
---@return fn.Reply
local function reply_of(view) return type(view) == "table" and view[REPLY] or refuse_use(view) end

local methods = message {
  read = reply_of,
  change = reply_of,
  body = function(view) return reply_of(view), view[SCRIPTS].settings.scripts.body_size end,
}

local View = { __name = "reply" }

function View:__index(key)
  local method = methods[key]
  if method then return method end
  local reply = reply_of(self)
  if key == "status" then return reply.status end
  if key == "streamed" then return reply.body == nil end
  error(("a reply has no field '%s'"):format(key), 0)
end

function View:__newindex(key, value)
  if key ~= "status" then error(("reply.%s cannot be set; reply.status can"):format(key), 0) end
  reply_of(self).status = arguments.status(value, 200)
end

local M = {}

---@param reply fn.Reply
---@param scripts fn.Scripts
---@return fn.HookReply view valid until `finish`
function M.view(reply, scripts) return setmetatable({ reply, scripts }, View) end

---@param view table
function M.finish(view) view[REPLY] = false end

return M
