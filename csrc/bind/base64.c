/* Base 64 (RFC 4648) in both alphabets. OpenSSL's knows only the standard one, and needs padding. */
#include <stdint.h>

#include "bind/runtime/bind.h"

#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

static int l_encode(lua_State *L) {
  size_t size;
  const unsigned char *bytes = (const unsigned char *)luaL_checklstring(L, 1, &size);
  const char *digits = lua_toboolean(L, 2) ? LETTERS "-_" : LETTERS "+/";
  luaL_Buffer buffer;
  char *text = luaL_buffinitsize(L, &buffer, (size + 2) / 3 * 4);
  size_t length = 0;
  for (size_t at = 0; at < size; at += 3) {
    size_t left = size - at;
    uint32_t bits = 0;
    for (size_t i = 0; i < 3; i++) bits = bits << 8 | (i < left ? bytes[at + i] : 0U);
    for (size_t i = 0; i < 4; i++)
      text[length++] = (char)(i <= left ? digits[bits >> (18 - 6 * i) & 63] : '=');
  }
  luaL_pushresultsize(&buffer, length);
  return 1;
}

/* The six bits that a character of either alphabet stands for, or -1. */
static int digit_value(char digit) {
  if (digit >= 'A' && digit <= 'Z') return digit - 'A';
  if (digit >= 'a' && digit <= 'z') return digit - 'a' + 26;
  if (digit >= '0' && digit <= '9') return digit - '0' + 52;
  if (digit == '+' || digit == '-') return 62;
  return digit == '/' || digit == '_' ? 63 : -1;
}

static int refuse(lua_State *L) {
  lua_pushnil(L);
  return 1;
}

static int l_decode(lua_State *L) {
  size_t length;
  const char *text = luaL_checklstring(L, 1, &length);
  if (length > 0 && length % 4 == 0 && text[length - 1] == '=') length -= text[length - 2] == '=' ? 2 : 1;
  if (length % 4 == 1) return refuse(L);
  luaL_Buffer buffer;
  unsigned char *bytes = (unsigned char *)luaL_buffinitsize(L, &buffer, length / 4 * 3 + 2);
  size_t size = 0;
  uint32_t bits = 0;
  for (size_t at = 0; at < length; at++) {
    int value = digit_value(text[at]);
    if (value < 0) return refuse(L);
    bits = bits << 6 | (uint32_t)value;
    /* Each digit of a group but the first completes a byte. */
    if (at % 4 > 0) bytes[size++] = (unsigned char)(bits >> (6 - 2 * (at % 4)));
  }
  luaL_pushresultsize(&buffer, size);
  return 1;
}

int fn_open_base64(lua_State *L) {
  static const luaL_Reg functions[] = {{"encode", l_encode}, {"decode", l_decode}, {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
