/* The ledger of memory and CPU, and its tokens. */
#include "ledger/ledger.h"

#include "bind/runtime/bind.h"

#define LEDGER "fn.ledger"
#define TOKEN "fn.token"

static fn_amount check_amount(lua_State *L, int index) {
  fn_amount amount = {luaL_checkinteger(L, index), luaL_checkinteger(L, index + 1)};
  luaL_argcheck(L, amount.memory >= 0, index, "negative memory");
  luaL_argcheck(L, amount.cpus >= 0, index + 1, "negative CPU");
  return amount;
}

static int push_amount(lua_State *L, fn_amount amount) {
  lua_pushinteger(L, amount.memory);
  lua_pushinteger(L, amount.cpus);
  return 2;
}

static fn_ledger *check_ledger(lua_State *L) { return luaL_checkudata(L, 1, LEDGER); }

static int l_new(lua_State *L) {
  fn_amount total = check_amount(L, 1);
  fn_ledger *ledger = lua_newuserdatauv(L, sizeof *ledger, 0);
  *ledger = (fn_ledger){.total = total};
  luaL_setmetatable(L, LEDGER);
  return 1;
}

static int l_reserve(lua_State *L) {
  fn_ledger *ledger = check_ledger(L);
  fn_amount amount = check_amount(L, 2);
  fn_token *token = lua_newuserdatauv(L, sizeof *token, 1);
  if (!fn_ledger_reserve(ledger, amount, token)) {
    lua_pushnil(L);
    return 1;
  }
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, -2, 1); /* a token keeps its ledger alive */
  luaL_setmetatable(L, TOKEN);
  return 1;
}

static int l_free(lua_State *L) { return push_amount(L, fn_ledger_free(check_ledger(L))); }
static int l_used(lua_State *L) { return push_amount(L, check_ledger(L)->used); }
static int l_returning(lua_State *L) { return push_amount(L, check_ledger(L)->returning); }

static int l_token_returning(lua_State *L) {
  fn_token_mark_returning(luaL_checkudata(L, 1, TOKEN));
  return 0;
}

static int l_token_release(lua_State *L) {
  fn_token_release(luaL_checkudata(L, 1, TOKEN));
  return 0;
}

int fn_open_ledger(lua_State *L) {
  static const luaL_Reg token_methods[] = {
      {"returning", l_token_returning}, {"release", l_token_release}, {NULL, NULL}};
  static const luaL_Reg ledger_methods[] = {
      {"reserve", l_reserve}, {"free", l_free}, {"used", l_used}, {"returning", l_returning}, {NULL, NULL}};
  static const luaL_Reg functions[] = {{"new", l_new}, {NULL, NULL}};
  fn_define_type(L, TOKEN, token_methods, l_token_release);
  luaL_newmetatable(L, LEDGER);
  luaL_newlib(L, ledger_methods);
  lua_setfield(L, -2, "__index");
  lua_pop(L, 1);
  luaL_newlib(L, functions);
  return 1;
}
