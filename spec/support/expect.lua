-- Assertions on the server's replies.
local assert = require "luassert"

local M = {}

-- The reply is one of the server's own errors.
function M.error(reply, status, message)
  assert.same({ status, { message = message } }, { reply.status, reply.json or reply.body })
  assert.equal("application/json; charset=utf-8", reply.headers["content-type"])
end

-- The reply is a 200 with this body.
function M.body(reply, body) assert.same({ 200, body }, { reply.status, reply.body }) end

return M
