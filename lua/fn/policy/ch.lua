-- A `place` policy that keeps a function on few runners, and so needs few containers: every round begins at the
-- runner that a consistent hash of the fn's ID picks.
local rotate = require "fn.policy.rotate"

local KEY_0, KEY_1 = 0, 0x4c617279426f6174

---@param count integer
---@return integer, integer, integer, integer
local function sip_rounds(count, a, b, c, d)
  for _ = 1, count do
    a, c = a + b, c + d
    b, d = (b << 13 | b >> 51) ~ a, (d << 16 | d >> 48) ~ c
    a, c = (a << 32 | a >> 32) + d, c + b
    b, d = (b << 17 | b >> 47) ~ c, (d << 21 | d >> 43) ~ a
    c = c << 32 | c >> 32
  end
  return a, b, c, d
end

---SipHash-2-4, with the key that Fn uses.
---@param text string
---@return integer
local function siphash(text)
  local a, b = KEY_0 ~ 0x736f6d6570736575, KEY_1 ~ 0x646f72616e646f6d
  local c, d = KEY_0 ~ 0x6c7967656e657261, KEY_1 ~ 0x7465646279746573
  local padded = text .. ("\0"):rep(7 - #text % 8) .. string.char(#text & 0xff)
  for position = 1, #padded, 8 do
    local word = string.unpack("<i8", padded, position)
    a, b, c, d = sip_rounds(2, a, b, c, d ~ word)
    a = a ~ word
  end
  a, b, c, d = sip_rounds(4, a, b, c ~ 0xff, d)
  return a ~ b ~ c ~ d
end

---Lamping and Veach's jump hash: a bucket added at the end takes its share, and no other key moves.
---@param key integer
---@param buckets integer
---@return integer bucket from 0
local function jump(key, buckets)
  local bucket, candidate = 0, 0
  while candidate < buckets do
    bucket, key = candidate, key * 2862933555777941757 + 1
    candidate = ((bucket + 1) << 31) // ((key >> 33) + 1)
  end
  return bucket
end

---@param runners fn.RunnerInfo[]
---@param call table
---@return fn.RunnerInfo[]
return function(runners, call) return rotate(runners, jump(siphash(call.fn.id), #runners) + 1) end
