rockspec_format = "3.0"
package = "fnserver"
version = "scm-1"
source = { url = "git+file://." } -- for `luarocks make` in a checkout
description = {
  summary = "Runs functions in containers; a replacement for the Fn Project's server",
  detailed = [[
    One executable with its Lua inside. It links against system libraries, which
    `scripts/install-packages build` installs on Debian.
  ]],
}
supported_platforms = { "linux" }
build = {
  type = "make",
  build_target = "build/fnserver",
  build_variables = { CFLAGS = "$(CFLAGS)" },
  install_variables = { BINDIR = "$(BINDIR)" },
}
