#include <stdio.h>
#include <stdlib.h>

#include "bind/runtime/values.h"

static const char TYPE[] = "fn.Body";

fn_body_budget *fn_bodies(void) {
  static fn_body_budget budget = {
      .memory_limit = UINT64_MAX, .disk_limit = UINT64_MAX, .heads_limit = UINT64_MAX, .folder = "/tmp"};
  return &budget;
}

uint64_t fn_check_limit(lua_State *L, int index) {
  lua_Number limit = luaL_checknumber(L, index);
  luaL_argcheck(L, limit >= 0, index, "negative limit");
  return limit >= 0x1p63 ? UINT64_MAX : (uint64_t)limit;
}

fn_body **fn_new_body(lua_State *L) { return (fn_body **)fn_new_box(L, TYPE); }

void fn_push_message_body(lua_State *L, fn_message *message) {
  fn_span opening = fn_body_opening(message->body);
  if (opening.size == fn_body_size(message->body)) {
    fn_push_span(L, opening);
    fn_body_release(fn_message_take_body(message));
  } else {
    fn_body **box = fn_new_body(L);
    *box = fn_message_take_body(message);
  }
}

fn_body *fn_retain_body(lua_State *L, int index) {
  int type = lua_type(L, index);
  if (type == LUA_TNONE || type == LUA_TNIL) return NULL;
  if (type != LUA_TSTRING) return fn_body_retain(fn_check_box(L, index, TYPE));
  fn_span text = fn_check_span(L, index);
  if (text.size == 0) return NULL;
  fn_body *copy = fn_body_copy(fn_bodies(), text);
  if (!copy) luaL_error(L, "out of memory");
  return copy;
}

static int l_close(lua_State *L) {
  fn_body **box = luaL_checkudata(L, 1, TYPE);
  fn_body_release(*box);
  *box = NULL;
  return 0;
}

static int l_size(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)fn_body_size(fn_check_box(L, 1, TYPE)));
  return 1;
}

typedef struct {
  int callback, status;
  fn_span bytes;
} pending_read;

static int push_read(lua_State *L, void *data) {
  const pending_read *read = data;
  if (read->status < 0) return fn_push_result(L, read->status);
  fn_push_span(L, read->bytes);
  return 1;
}

static void on_read(void *owner, int status, fn_span bytes) {
  pending_read *read = owner;
  read->status = status;
  read->bytes = bytes;
  fn_callback_finish(fn_bodies()->loop, &read->callback, push_read, read);
  free(read);
}

static int l_slice(lua_State *L) {
  fn_body *body = fn_check_box(L, 1, TYPE);
  uint64_t offset = fn_min(fn_check_limit(L, 2), fn_body_size(body));
  size_t size = fn_min(fn_check_limit(L, 3), fn_body_size(body) - offset);
  fn_span bytes;
  if (fn_body_in_memory(body, offset, &bytes)) {
    lua_pushlstring(L, bytes.data, size);
    return 1;
  }
  if (lua_isnoneornil(L, 4)) return 0;
  int callback = fn_callback_pin(L, 4);
  pending_read *read = malloc(sizeof *read);
  if (read) *read = (pending_read){.callback = callback};
  if (read && fn_body_start_read(body, offset, size, on_read, read)) return 0;
  free(read);
  fn_callback_drop(fn_loop(L), &callback);
  return luaL_error(L, "out of memory");
}

static int l_configure(lua_State *L) {
  fn_body_budget *budget = fn_bodies();
  fn_span folder = fn_check_span(L, 1);
  luaL_argcheck(L, folder.size < sizeof budget->folder, 1, "path too long");
  budget->memory_limit = fn_check_limit(L, 2);
  budget->disk_limit = fn_check_limit(L, 3);
  budget->heads_limit = fn_check_limit(L, 4);
  (void)snprintf(budget->folder, sizeof budget->folder, "%s", folder.data);
  return 0;
}

static int l_used(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)fn_bodies()->memory_used);
  lua_pushinteger(L, (lua_Integer)fn_bodies()->disk_used);
  return 2;
}

int fn_open_body(lua_State *L) {
  static const luaL_Reg methods[] = {{"size", l_size}, {"slice", l_slice}, {NULL, NULL}};
  static const luaL_Reg functions[] = {{"configure", l_configure}, {"used", l_used}, {NULL, NULL}};
  fn_bodies()->loop = fn_loop(L);
  fn_define_type(L, TYPE, methods, l_close);
  luaL_newlib(L, functions);
  return 1;
}
