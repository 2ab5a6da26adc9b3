/* Counts the memory and CPU that containers hold. No Lua, no I/O, no allocation. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
  int64_t memory; /* bytes */
  int64_t cpus;   /* milli-CPUs */
} fn_amount;

/* Always 0 <= returning <= used <= total. */
typedef struct {
  fn_amount total, used, returning;
} fn_ledger;

typedef struct {
  fn_ledger *ledger; /* NULL once released */
  fn_amount amount;
  bool returning;
} fn_token;

fn_amount fn_ledger_free(const fn_ledger *ledger);

/* Fills `token` and returns true if all of `amount`, which is not negative, is free. */
bool fn_ledger_reserve(fn_ledger *ledger, fn_amount amount, fn_token *token);

/* Counts the token's amount as on its way back. Safe to repeat, and after release. */
void fn_token_mark_returning(fn_token *token);

/* Safe to repeat. */
void fn_token_release(fn_token *token);
