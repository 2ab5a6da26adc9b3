#include <unistd.h>

#include "bind/runtime/values.h"
#include "uds/client.h"
#include "uds/socket.h"

static const char TYPE[] = "fn.core.Client";

typedef struct {
  fn_uds_client *client;
  int on_ready, on_stray;
} lua_client;

static void on_ready(void *owner) {
  fn_callback_finish(fn_bodies()->loop, &((lua_client *)owner)->on_ready, NULL, NULL);
}
static void on_stray(void *owner) {
  fn_callback_call(fn_bodies()->loop, ((lua_client *)owner)->on_stray, NULL, NULL);
}

static lua_client *check_client(lua_State *L) {
  lua_client *handle = luaL_checkudata(L, 1, TYPE);
  luaL_argcheck(L, handle->client, 1, "client is closed");
  return handle;
}

static int l_send(lua_State *L) {
  fn_uds_client *client = check_client(L)->client;
  fn_uds_request request = {.headers = fn_check_span(L, 2),
                            .gateway = lua_toboolean(L, 3),
                            .ours = fn_check_span(L, 4),
                            .body = fn_check_body(L, 5),
                            .head_limit = fn_check_limit(L, 6)};
  return fn_push_result(L, fn_uds_client_send(client, &request));
}

static int l_want(lua_State *L) {
  static const char *const names[] = {"nothing", "head", "some", "all", "end", NULL};
  fn_uds_client *client = check_client(L)->client;
  fn_want want = (fn_want)luaL_checkoption(L, 2, NULL, names);
  if (!lua_isnoneornil(L, 3)) fn_message_limit_body(&client->reply, fn_check_limit(L, 3));
  lua_pushboolean(L, fn_uds_client_want(client, want));
  return 1;
}

static int l_on_ready(lua_State *L) {
  lua_client *handle = check_client(L);
  fn_callback_drop(fn_loop(L), &handle->on_ready);
  handle->on_ready = fn_callback_pin(L, 2);
  return 0;
}

static int l_head(lua_State *L) {
  const fn_uds_client *client = check_client(L)->client;
  if (client->reply.stage == FN_MESSAGE_HEAD)
    return fn_push_result(L, client->error ? client->error : UV_EAGAIN);
  lua_pushinteger(L, client->reply.parser.status_code);
  fn_push_span(L, fn_buffer_span(&client->reply.headers));
  return 2;
}

static int l_take(lua_State *L) {
  fn_uds_client *client = check_client(L)->client;
  int error = fn_message_body_error(&client->reply);
  if (!error || error == UV_ECANCELED) error = fn_body_busy(client->reply.body) ? UV_EAGAIN : client->error;
  if (error) return fn_push_result(L, error);
  if (client->reply.body) {
    fn_body **box = fn_new_body(L);
    *box = fn_message_take_body(&client->reply);
  } else {
    lua_pushliteral(L, "");
  }
  lua_pushboolean(L, !client->exchanging);
  return 2;
}

static int l_in_step(lua_State *L) {
  const fn_uds_client *client = check_client(L)->client;
  lua_pushboolean(L, !client->exchanging && !client->error && !client->stray);
  return 1;
}

static int l_hang_up(lua_State *L) {
  lua_client *handle = check_client(L);
  fn_callback_drop(fn_loop(L), &handle->on_ready);
  fn_uds_client_hang_up(handle->client);
  return 0;
}

static int l_close(lua_State *L) {
  lua_client *handle = luaL_checkudata(L, 1, TYPE);
  if (handle->client) fn_uds_client_free(handle->client);
  handle->client = NULL;
  fn_callback_drop(fn_loop(L), &handle->on_ready);
  fn_callback_drop(fn_loop(L), &handle->on_stray);
  return 0;
}

static int l_client(lua_State *L) {
  static const fn_uds_events events = {on_ready, on_stray};
  const char *folder = luaL_checkstring(L, 1);
  lua_client *handle = lua_newuserdatauv(L, sizeof *handle, 0);
  *handle = (lua_client){NULL, LUA_NOREF, LUA_NOREF};
  luaL_setmetatable(L, TYPE);
  handle->on_stray = fn_callback_pin(L, 2);
  handle->client = fn_uds_client_new(fn_bodies(), folder, &events, handle);
  return handle->client ? 1 : luaL_error(L, "out of memory");
}

static int l_check(lua_State *L) { return fn_push_result(L, fn_uds_check(luaL_checkstring(L, 1))); }

static int l_probe(lua_State *L) {
  int fd = fn_uds_dial(luaL_checkstring(L, 1));
  return fn_push_result(L, fd < 0 ? fd : close(fd));
}

int fn_open_uds(lua_State *L) {
  static const luaL_Reg methods[] = {{"send", l_send},       {"want", l_want}, {"on_ready", l_on_ready},
                                     {"head", l_head},       {"take", l_take}, {"in_step", l_in_step},
                                     {"hang_up", l_hang_up}, {NULL, NULL}};
  static const luaL_Reg functions[] = {
      {"client", l_client}, {"check", l_check}, {"probe", l_probe}, {NULL, NULL}};
  fn_define_type(L, TYPE, methods, l_close);
  luaL_newlib(L, functions);
  return 1;
}
