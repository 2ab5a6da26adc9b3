/* The thread that writes the server's log. */
#include <limits.h>

#include "bind/runtime/bind.h"
#include "log/writer.h"

#define WRITER "fn.log_writer"

static int check_count(lua_State *L, int index) {
  lua_Integer count = luaL_checkinteger(L, index);
  luaL_argcheck(L, count >= 0 && count <= INT_MAX, index, "out of range");
  return (int)count;
}

static int l_writer(lua_State *L) {
  int fd = check_count(L, 1), capacity = check_count(L, 2);
  void **box = fn_new_box(L, WRITER);
  fn_log_writer *writer = NULL;
  int code = fn_log_writer_open(&writer, fd, (size_t)capacity);
  *box = writer;
  return code < 0 ? fn_push_result(L, code) : 1;
}

static int l_add(lua_State *L) {
  fn_log_writer *writer = fn_check_box(L, 1, WRITER);
  size_t size;
  const char *line = luaL_checklstring(L, 2, &size);
  fn_log_status status = fn_log_writer_add(writer, line, size);
  lua_pushinteger(L, (lua_Integer)status.dropped);
  lua_pushboolean(L, status.healthy);
  return 2;
}

static int l_flush(lua_State *L) {
  fn_log_writer *writer = fn_check_box(L, 1, WRITER);
  lua_pushboolean(L, fn_log_writer_flush(writer, (unsigned)check_count(L, 2)));
  return 1;
}

static int l_close(lua_State *L) {
  void **box = luaL_checkudata(L, 1, WRITER);
  if (*box) fn_log_writer_close(*box);
  *box = NULL;
  return 0;
}

int fn_open_log(lua_State *L) {
  static const luaL_Reg methods[] = {{"add", l_add}, {"flush", l_flush}, {NULL, NULL}};
  static const luaL_Reg functions[] = {{"writer", l_writer}, {NULL, NULL}};
  fn_define_type(L, WRITER, methods, l_close);
  luaL_newlib(L, functions);
  return 1;
}
