/* Client libraries are opened on first use, so that a server on SQLite pays nothing for them. */
#pragma once

#include "sql/backend.h"

typedef struct {
  const char *name;
  void *pointer; /* to the function pointer that receives it */
} fn_sql_symbol;

/* For a list of functions written as an X macro: the members of a struct called `lib`, and their symbols. */
#define FN_SQL_MEMBER(name) __typeof__(name) *name;  // NOLINT(bugprone-macro-parentheses)
#define FN_SQL_SYMBOL(name) {#name, (void *)&lib.name},

/* Opens `file` for good and fills in `symbols`, which end with an empty one. A failure goes to `result`. */
void fn_sql_load_library(const char *file, const fn_sql_symbol *symbols, fn_sql_result *result);
