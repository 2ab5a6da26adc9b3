/* Unix datagram sockets, which libuv can drive but cannot make. */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "bind/runtime/bind.h"

static int l_connect(lua_State *L) {
  size_t length;
  const char *path = luaL_checklstring(L, 1, &length);
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  if (length >= sizeof address.sun_path) return fn_push_result(L, -ENAMETOOLONG);
  memcpy(address.sun_path, path, length);
  int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd < 0) return fn_push_result(L, -errno);
  if (connect(fd, (struct sockaddr *)&address, sizeof address) < 0) {
    int failure = -errno;
    close(fd);
    return fn_push_result(L, failure);
  }
  lua_pushinteger(L, fd);
  return 1;
}

int fn_open_datagram(lua_State *L) {
  static const luaL_Reg functions[] = {{"connect", l_connect}, {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
