-- An HTTP/1.1 client that adds and hides nothing, and shares no code with the server.
local json = require "fn.json"
local socket = require "spec.support.socket"
local wait = require "spec.support.wait"

local M = {}

-- From "Name: value" lines to a table by lower-case name. Repeated values are joined by ", ".
function M.headers(lines)
  local headers = {}
  for _, line in ipairs(lines) do
    local name, value = line:match "^([^:]+):%s*(.-)%s*$"
    name = assert(name, "not a header: " .. line):lower()
    headers[name] = headers[name] and headers[name] .. ", " .. value or value
  end
  return headers
end

-- The bytes of a request. Options: headers (by name, or whole lines in the list part), body, json.
function M.format(method, path, options)
  options = options or {}
  local lines = {}
  for name, value in pairs(options.headers or {}) do
    lines[#lines + 1] = type(name) == "number" and value or name .. ": " .. value
  end
  local given = M.headers(lines)
  local body = options.json ~= nil and json.encode(options.json) or options.body
  if not given.host then lines[#lines + 1] = "Host: " .. (options.authority or "localhost") end
  if body and not given["content-length"] and not given["transfer-encoding"] then
    lines[#lines + 1] = "Content-Length: " .. #body
  end
  return ("%s %s HTTP/1.1\r\n"):format(method, path)
    .. table.concat(lines, "\r\n")
    .. "\r\n\r\n"
    .. (body or "")
end

local function read_exactly(connection, count, sink)
  while count > 0 do
    local bytes = assert(connection:read(count), "the reply was cut short")
    count = count - #bytes
    sink(bytes)
  end
end

local function read_chunks(connection, sink)
  repeat
    local size = tonumber(assert(connection:read_until "\r\n", "the reply was cut short"), 16)
    read_exactly(connection, assert(size, "bad chunk size"), sink)
    assert(connection:read_until "\r\n" == "", "a chunk does not end where it should")
  until size == 0
end

-- Reads one reply, a 1xx too: { status, headers, header_lines, body, json (if it is labelled so) }.
-- Options: head (expect no body), sink (gets the body in pieces, and `body` stays empty).
function M.read_reply(connection, options)
  options = options or {}
  local head = assert(connection:read_until "\r\n\r\n", "the connection ended without a reply")
  local status = assert(tonumber(head:match "^HTTP/1%.[01] (%d%d%d)"), "not a reply: " .. head:sub(1, 80))
  local reply, pieces = { status = status, header_lines = {} }, {}
  for line in head:gmatch "\r\n([^\r]+)" do
    table.insert(reply.header_lines, line)
  end
  reply.headers = M.headers(reply.header_lines)
  local sink = options.sink or function(bytes) pieces[#pieces + 1] = bytes end
  if options.head or status < 200 or status == 204 or status == 304 then
    read_exactly(connection, 0, sink)
  elseif reply.headers["transfer-encoding"] then
    read_chunks(connection, sink)
  elseif reply.headers["content-length"] then
    read_exactly(connection, assert(tonumber(reply.headers["content-length"]), "bad length"), sink)
  else
    sink(connection:read_to_end())
  end
  reply.body = table.concat(pieces)
  if reply.body ~= "" and (reply.headers["content-type"] or ""):find "^application/json" then
    reply.json = json.decode(reply.body)
  end
  return reply
end

-- One request on a connection of its own. The options are those of `format` and `read_reply`, and
-- timeout (ms without a byte).
function M.request(method, url, options)
  options = options or {}
  local authority, path = url:match "^http://([^/]+)(.*)$"
  local host, port = authority:match "^%[?(.-)%]?:(%d+)$"
  local defaults = { authority = authority, head = method == "HEAD" }
  setmetatable(defaults, { __index = options })
  return wait.run(function()
    local connection <close> = assert(socket.connect(tonumber(port), host))
    connection.patience = options.timeout
    connection:send(M.format(method, path, defaults)) -- may fail if the server answers early and closes
    return M.read_reply(connection, defaults)
  end)
end

return M
