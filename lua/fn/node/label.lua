-- Internal. The label on a server's containers. It is the same after a restart, which can then remove what a
-- crash left, and differs from that of every server that runs beside this one.
local core = require "fn.core"
local crypto = require "fn.crypto"
local uv = require "luv"

local M = {}

local FILE_MODE = tonumber("600", 8)
local IN_USE = "in use\n"
---A new file may be taken by a server that starts at the same moment.
local CREATE_TRIES = 16

---@class fn.LabelClaim
---@field label string
---@field package fd? integer of the label's file: locked while its server runs, and empty after a clean stop
local Claim = {}
Claim.__index = Claim

---Records that no container has the label any more.
function Claim:release()
  if not self.fd then return end
  uv.fs_ftruncate(self.fd, 0)
  uv.fs_close(self.fd)
  self.fd = nil
end

---@param seed string
---@return string
local function label_from(seed) return "fnserver-" .. crypto.sha256(seed):sub(1, 12) end

---@param folder string
---@param label string
---@return string
local function path_of(folder, label) return ("%s/%s.label"):format(folder, label) end

---@param folder string
---@return string[] labels those that may have containers come first
local function known_labels(folder)
  local labels, listing = {}, uv.fs_scandir(folder)
  if not listing then return labels end
  for name in uv.fs_scandir_next, listing do
    local label = name:match "^(fnserver%-%x+)%.label$"
    local file = label and uv.fs_lstat(path_of(folder, label))
    if file and file.type == "file" then table.insert(labels, file.size > 0 and 1 or #labels + 1, label) end
  end
  return labels
end

---@param folder string
---@param label string
---@param flags "r+"|"wx"
---@return fn.LabelClaim?, string? why_not, string? code
local function lock(folder, label, flags)
  local fd, why, code = uv.fs_open(path_of(folder, label), flags, FILE_MODE)
  if not fd then return nil, why, code end
  local locked, why_not, refusal = core.process.try_lock(fd)
  if not locked then
    uv.fs_close(fd)
    return nil, why_not, refusal
  end
  uv.fs_write(fd, IN_USE, 0) -- if it fails, the label only loses its place in the order
  return (setmetatable({ label = label, fd = fd }, Claim))
end

---@param folder string
---@return fn.LabelClaim?, string?
local function claim_in(folder)
  for _, label in ipairs(known_labels(folder)) do
    local claim = lock(folder, label, "r+")
    if claim then return claim end
  end
  local claim, why, code
  for _ = 1, CREATE_TRIES do
    claim, why, code = lock(folder, label_from(assert(uv.random(16))), "wx")
    if claim then return claim end
    if code ~= "EAGAIN" then break end
  end
  local text = "cannot keep a label in %s (sockets.path, FN_IOFS_PATH), which must exist and be writable: %s"
  return nil, text:format(folder, why)
end

---A server in a container has a new host name each time, and the same address as its neighbours. What
---outlives it is the socket folder, so the label is kept there.
---@param settings fn.Settings
---@param address string where this server listens
---@return fn.LabelClaim?, string?
function M.claim(settings, address)
  local given = settings.containers.label
  if not given and settings.sockets.engine_path then return claim_in(settings.sockets.path) end
  return (setmetatable({ label = given or label_from(uv.os_gethostname() .. " " .. address) }, Claim))
end

return M
