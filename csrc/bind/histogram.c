/* Counts values in buckets. */
#include <math.h>

#include "bind/runtime/values.h"

static const char TYPE[] = "fn.core.Histogram";

typedef struct {
  const char *tag;
  double sum;
  struct {
    double bound;
    lua_Integer count;
  } buckets[]; /* the last bound is infinite */
} histogram;

static int l_new(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  size_t bounds = lua_rawlen(L, 1);
  histogram *h = lua_newuserdatauv(L, sizeof *h + (bounds + 1) * sizeof *h->buckets, 0);
  h->tag = TYPE;
  h->sum = 0;
  for (size_t i = 0; i <= bounds; i++) {
    lua_rawgeti(L, 1, (lua_Integer)i + 1);
    h->buckets[i].bound = i < bounds ? luaL_checknumber(L, -1) : INFINITY;
    h->buckets[i].count = 0;
    lua_pop(L, 1);
  }
  return 1;
}

void fn_observe(lua_State *L, int index, double value) {
  histogram *h = fn_check_tagged(L, index, TYPE);
  size_t slot = 0;
  while (value > h->buckets[slot].bound) slot++;
  h->buckets[slot].count++;
  h->sum += value;
}

static int l_observe(lua_State *L) {
  fn_observe(L, 1, luaL_checknumber(L, 2));
  return 0;
}

static int l_read(lua_State *L) {
  const histogram *h = fn_check_tagged(L, 1, TYPE);
  size_t size = (lua_rawlen(L, 1) - sizeof *h) / sizeof *h->buckets;
  lua_Integer total = 0;
  lua_createtable(L, (int)size, 0);
  for (size_t i = 0; i < size; i++) {
    total += h->buckets[i].count;
    lua_pushinteger(L, total);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  lua_pushnumber(L, h->sum);
  return 2;
}

int fn_open_histogram(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"new", l_new}, {"observe", l_observe}, {"read", l_read}, {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
