#include "ledger/ledger.h"

#include <stddef.h>

static fn_amount plus(fn_amount a, fn_amount b) { return (fn_amount){a.memory + b.memory, a.cpus + b.cpus}; }
static fn_amount minus(fn_amount a, fn_amount b) { return (fn_amount){a.memory - b.memory, a.cpus - b.cpus}; }

fn_amount fn_ledger_free(const fn_ledger *ledger) { return minus(ledger->total, ledger->used); }

bool fn_ledger_reserve(fn_ledger *ledger, fn_amount amount, fn_token *token) {
  fn_amount room = fn_ledger_free(ledger);
  if (amount.memory > room.memory || amount.cpus > room.cpus) return false;
  ledger->used = plus(ledger->used, amount);
  *token = (fn_token){.ledger = ledger, .amount = amount};
  return true;
}

void fn_token_mark_returning(fn_token *token) {
  if (!token->ledger || token->returning) return;
  token->returning = true;
  token->ledger->returning = plus(token->ledger->returning, token->amount);
}

void fn_token_release(fn_token *token) {
  fn_ledger *ledger = token->ledger;
  if (!ledger) return;
  ledger->used = minus(ledger->used, token->amount);
  if (token->returning) ledger->returning = minus(ledger->returning, token->amount);
  token->ledger = NULL;
}
