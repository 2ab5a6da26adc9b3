-- Prints the C table that csrc/embedded.h declares. Each argument is NAME=PATH.

print '#include "embedded.h"\n\nconst fn_embedded_file fn_embedded_files[] = {'
for _, argument in ipairs(arg) do
  local name, path = argument:match "^(.-)=(.*)$"
  local file <close> = assert(io.open(path, "rb"))
  local text = file:read "a"
  local escaped = text:gsub(
    '[\0-\31"\\?\127-\255]',
    function(byte) return byte == "\n" and '\\n"\n"' or ("\\%03o"):format(byte:byte()) end
  )
  print(('{"%s", %d,\n"%s"},'):format(name, #text, escaped))
end
print "{0}};"
