/* Runs a function in a scope of the current task: under a deadline, or under a shield. */
#include <math.h>

#include "bind/runtime/scheduler.h"

/* The stack: the deadline, whose place the message handler takes; its error; the body, then its results. */
enum { HANDLER = 1, ERROR, BODY };

static int enter(lua_State *L, bool shield, lua_KFunction leave) {
  double ms = luaL_checknumber(L, HANDLER);
  luaL_checkany(L, BODY);
  lua_pushvalue(L, ERROR);
  lua_KFunction then = fn_scope_enter(L, ms, shield) ? leave : NULL;
  fn_task_push_handler(L);
  lua_replace(L, HANDLER);
  return leave(L, lua_pcallk(L, lua_gettop(L) - BODY, LUA_MULTRET, HANDLER, 0, then), 0);
}

static bool has_returned(int status) { return status == LUA_OK || status == LUA_YIELD; }

static int return_failure(lua_State *L) {
  lua_settop(L, BODY);
  lua_pushnil(L);
  lua_replace(L, ERROR);
  return 2;
}

static int leave_attempt(lua_State *L, int status, lua_KContext unused) {
  (void)unused;
  fn_scope_leave(fn_task_current());
  return has_returned(status) ? lua_gettop(L) - ERROR : return_failure(L);
}

/* Only the scope's own expiry is returned, and not while an outer scope has failed with the same error. */
static int leave_timeout(lua_State *L, int status, lua_KContext unused) {
  (void)unused;
  fn_task *task = fn_task_current();
  bool expired = task->scope->failed;
  fn_scope_leave(task);
  if (has_returned(status)) return lua_gettop(L) - ERROR;
  int outer = fn_scope_error(task->scope);
  if (outer) fn_task_get(L, task, outer);
  if (expired && lua_rawequal(L, BODY, ERROR) && !(outer && lua_rawequal(L, BODY, -1)))
    return return_failure(L);
  lua_settop(L, BODY);
  return lua_error(L);
}

static int l_timeout(lua_State *L) { return enter(L, false, leave_timeout); }

static int l_attempt(lua_State *L) { return enter(L, false, leave_attempt); }

static int l_shield(lua_State *L) {
  lua_pushnumber(L, INFINITY);
  lua_pushnil(L);
  lua_rotate(L, 1, 2);
  return enter(L, true, leave_timeout);
}

int fn_open_scope(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"timeout", l_timeout}, {"attempt", l_attempt}, {"shield", l_shield}, {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
