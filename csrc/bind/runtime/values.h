/* Values that several bindings pass to each other. */
#pragma once

#include <openssl/ssl.h>

#include "bind/runtime/bind.h"
#include "http/body.h"

static inline fn_span fn_check_span(lua_State *L, int index) {
  fn_span span;
  span.data = luaL_checklstring(L, index, &span.size);
  return span;
}

static inline void fn_push_span(lua_State *L, fn_span span) { lua_pushlstring(L, span.data, span.size); }

/* A non-negative number, where math.huge gives UINT64_MAX. */
uint64_t fn_check_limit(lua_State *L, int index);

/* The one budget of all bodies. */
fn_body_budget *fn_bodies(void);

/* Pushes a body userdata that is still empty, and returns where to put the reference that it will own. */
fn_body **fn_new_body(lua_State *L);

/* The body at `index`, borrowed; nil and "" give NULL. For a string it pushes a copy, which must stay on the
 * stack and is released when the caller returns. */
fn_body *fn_check_body(lua_State *L, int index);

/* The TLS settings at `index`, borrowed; NULL for nil. */
SSL_CTX *fn_check_tls(lua_State *L, int index);
