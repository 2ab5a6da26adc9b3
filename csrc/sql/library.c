#include "sql/library.h"

#include <dlfcn.h>
#include <string.h>

void fn_sql_load_library(const char *file, const fn_sql_symbol *symbols, fn_sql_result *result) {
  void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  for (; library && symbols->name; symbols++) {
    void *function = dlsym(library, symbols->name);
    if (!function) break;
    memcpy(symbols->pointer, &function, sizeof function);
  }
  if (!symbols->name) return;
  const char *why = dlerror();
  fn_sql_fail(result, FN_SQL_FAILED, why ? why : file);
}
