local base64 = require "fn.base64"

return function(input)
  assert(base64.decode(base64.encode(input)) == input, "bytes come back")
  assert(base64.decode((base64.encode(input, true):gsub("=", ""))) == input, "also without padding")
  local bytes = base64.decode(input)
  if not bytes then return end
  local digits = assert(input:match "^([%w+/_-]*)=?=?$", "only base 64 is read")
  assert(#bytes == #digits * 3 // 4, "every digit counts")
end
