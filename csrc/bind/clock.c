/* Clocks, and the IDs that are made from them. */
#include <time.h>

#include "bind/runtime/bind.h"

enum { ID_DIGITS = 26 };

static int l_now(lua_State *L) {
  lua_pushnumber(L, (lua_Number)uv_hrtime() / 1e6);
  return 1;
}

static uint64_t unix_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static int l_unix_ms(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)unix_ms());
  return 1;
}

/* 48 bits of time, 48 of the machine and 32 of a counter, in Crockford's base 32. */
static int l_id(lua_State *L) {
  uint64_t machine = (uint64_t)luaL_checkinteger(L, 1) & 0xffffffffffffU;
  uint32_t counter = (uint32_t)luaL_checkinteger(L, 2);
  uint64_t high = unix_ms() << 16 | machine >> 32, low = machine << 32 | counter;
  char text[ID_DIGITS];
  for (int i = ID_DIGITS - 1; i >= 0; i--) {
    text[i] = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"[low & 31];
    low = low >> 5 | high << 59;
    high >>= 5;
  }
  lua_pushlstring(L, text, sizeof text);
  return 1;
}

int fn_open_clock(lua_State *L) {
  static const luaL_Reg functions[] = {{"now", l_now}, {"unix_ms", l_unix_ms}, {"id", l_id}, {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
