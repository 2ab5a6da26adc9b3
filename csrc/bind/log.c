/* The thread that writes the server's log, and a short cut for the fields of its commonest lines. */
#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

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

enum { MAX_PLAIN_FIELDS = 16, MAX_PLAIN_BYTES = 1024 };

typedef struct {
  const char *name, *value;
} field;

static int compare_names(const void *a, const void *b) {
  return strcmp(((const field *)a)->name, ((const field *)b)->name);
}

/* The string at `index` if it is only ASCII letters, digits and `punctuation`; else NULL. */
static const char *plain_string(lua_State *L, int index, const char *punctuation) {
  if (lua_type(L, index) != LUA_TSTRING) return NULL;
  size_t size;
  const char *text = lua_tolstring(L, index, &size);
  for (size_t i = 0; i < size; i++) {
    unsigned char byte = (unsigned char)text[i];
    if (byte == 0 || byte > 127 || !(isalnum(byte) || strchr(punctuation, byte))) return NULL;
  }
  return size > 0 && size <= MAX_PLAIN_BYTES ? text : NULL;
}

static int l_plain_fields(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  luaL_checkstack(L, 2 * MAX_PLAIN_FIELDS + LUA_MINSTACK, NULL);
  field fields[MAX_PLAIN_FIELDS];
  size_t count = 0;
  /* Names and values stay on the stack, so that the collector leaves them. */
  for (lua_pushnil(L); lua_next(L, 1); lua_pushvalue(L, -2)) {
    field next = {plain_string(L, -2, "_.-"), plain_string(L, -1, "_.-/@^+")};
    if (!next.name || !next.value || count == MAX_PLAIN_FIELDS) return 0;
    fields[count++] = next;
  }
  qsort(fields, count, sizeof *fields, compare_names);
  luaL_Buffer text;
  luaL_buffinit(L, &text);
  for (size_t i = 0; i < count; i++) {
    luaL_addchar(&text, ' ');
    luaL_addstring(&text, fields[i].name);
    luaL_addchar(&text, '=');
    luaL_addstring(&text, fields[i].value);
  }
  luaL_pushresult(&text);
  return 1;
}

int fn_open_log(lua_State *L) {
  static const luaL_Reg methods[] = {{"add", l_add}, {"flush", l_flush}, {NULL, NULL}};
  static const luaL_Reg functions[] = {{"writer", l_writer}, {"plain_fields", l_plain_fields}, {NULL, NULL}};
  fn_define_type(L, WRITER, methods, l_close);
  luaL_newlib(L, functions);
  return 1;
}
