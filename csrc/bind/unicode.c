/* Unicode's character classes. */
#include <unictype.h>

#include "bind/runtime/bind.h"

static int l_is_letter_or_number(lua_State *L) {
  ucs4_t code_point = (ucs4_t)luaL_checkinteger(L, 1);
  lua_pushboolean(L, uc_is_general_category_withtable(code_point, UC_CATEGORY_MASK_L | UC_CATEGORY_MASK_N));
  return 1;
}

int fn_open_unicode(lua_State *L) {
  static const luaL_Reg functions[] = {{"is_letter_or_number", l_is_letter_or_number}, {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
