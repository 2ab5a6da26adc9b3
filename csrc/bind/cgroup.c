/* Freezing, thawing and measuring a cgroup. */
#include <stdlib.h>

#include "bind/runtime/bind.h"
#include "cgroup/writer.h"

#define GROUP "fn.cgroup"

/* Held by its userdata and by each of its jobs, so that it can be closed while they run. */
typedef struct {
  fn_cgroup group;
  int holders;
} shared_group;

typedef struct {
  fn_cgroup_job job;
  shared_group *shared;
  uv_loop_t *loop;
  int callback;
} request;

static void let_go(shared_group *shared) {
  if (--shared->holders > 0) return;
  fn_cgroup_close(&shared->group);
  free(shared);
}

static int push_outcome(lua_State *L, void *job) { return fn_push_result(L, ((fn_cgroup_job *)job)->result); }

static void on_done(fn_cgroup_job *job) {
  request *finished = (request *)job;
  fn_callback_finish(finished->loop, &finished->callback, push_outcome, job);
  let_go(finished->shared);
  free(finished);
}

/* The thread starts with the first job: a node that freezes nothing has none. */
static fn_cgroup_writer *need_writer(lua_State *L) {
  static fn_cgroup_writer *writer;
  int result = writer ? 0 : fn_cgroup_writer_start(fn_loop(L), &writer);
  if (result < 0) luaL_error(L, "cannot start the cgroup thread: %s", uv_strerror(result));
  return writer;
}

static int submit(lua_State *L, int (*run)(fn_cgroup *group)) {
  shared_group *shared = fn_check_box(L, 1, GROUP);
  fn_cgroup_writer *writer = need_writer(L);
  int callback = fn_callback_pin(L, 2);
  request *started = malloc(sizeof *started);
  if (!started) {
    fn_callback_drop(fn_loop(L), &callback);
    return luaL_error(L, "out of memory");
  }
  *started = (request){{.group = &shared->group, .run = run, .done = on_done}, shared, fn_loop(L), callback};
  shared->holders++;
  fn_cgroup_writer_submit(writer, &started->job);
  return 0;
}

static int l_freeze(lua_State *L) { return submit(L, fn_cgroup_freeze); }
static int l_thaw(lua_State *L) { return submit(L, fn_cgroup_thaw); }

static int l_usage(lua_State *L) {
  fn_cgroup *group = &((shared_group *)fn_check_box(L, 1, GROUP))->group;
  fn_cgroup_sample(group);
  if (group->cpu_ns < 0 || group->peak < 0) return 0;
  lua_pushnumber(L, (lua_Number)group->cpu_ns / 1e6);
  lua_pushinteger(L, group->peak);
  return 2;
}

static int l_close(lua_State *L) {
  shared_group **box = luaL_checkudata(L, 1, GROUP);
  if (*box) let_go(*box);
  *box = NULL;
  return 0;
}

/* Leaves the value on the stack, which keeps the string alive. */
static const char *path_field(lua_State *L, const char *name) {
  lua_getfield(L, 1, name);
  return lua_tostring(L, -1);
}

static int l_open(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  fn_cgroup_paths paths = {.proc = path_field(L, "proc"),
                           .freezer = path_field(L, "freezer"),
                           .cpu = path_field(L, "cpu"),
                           .memory = path_field(L, "memory")};
  lua_getfield(L, 1, "freezer_v2");
  paths.freezer_v2 = lua_toboolean(L, -1);
  void **box = fn_new_box(L, GROUP);
  shared_group *shared = *box = malloc(sizeof *shared);
  if (!shared) return luaL_error(L, "out of memory");
  shared->holders = 1;
  fn_cgroup_open(&shared->group, &paths);
  lua_pushboolean(L, shared->group.control >= 0);
  return 2;
}

int fn_open_cgroup(lua_State *L) {
  static const luaL_Reg methods[] = {
      {"freeze", l_freeze}, {"thaw", l_thaw}, {"usage", l_usage}, {NULL, NULL}};
  static const luaL_Reg functions[] = {{"open", l_open}, {NULL, NULL}};
  fn_define_type(L, GROUP, methods, l_close);
  luaL_newlib(L, functions);
  return 1;
}
