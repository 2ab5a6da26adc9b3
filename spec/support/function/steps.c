#include <stdlib.h>
#include <string.h>

#include "function.h"

static void percent_decode(char *text) {
  char *to = text;
  for (const char *from = text; *from; to++) {
    if (from[0] == '%' && from[1] && from[2]) {
      const char digits[] = {from[1], from[2], '\0'};
      *to = (char)strtol(digits, NULL, 16);
      from += 3;
    } else {
      *to = *from++;
    }
  }
  *to = '\0';
}

void steps_add(steps *plan, const char *text) {
  while (text && *(text += strspn(text, " "))) {
    size_t length = strcspn(text, " ");
    require(plan->count < MAX_STEPS, "too many steps");
    char *name = strndup(text, length);
    require(name, "strndup");
    char *value = strchrnul(name, '=');
    if (*value) *value++ = '\0';
    percent_decode(value);
    plan->list[plan->count++] = (step){name, value};
    text += length;
  }
}

void steps_clear(steps *plan) {
  while (plan->count > 0) free(plan->list[--plan->count].name);
}

const char *steps_text(const steps *plan, const char *name) {
  for (size_t i = plan->count; i > 0; i--) {
    if (strcmp(plan->list[i - 1].name, name) == 0) return plan->list[i - 1].value;
  }
  return NULL;
}

int64_t steps_number(const steps *plan, const char *name, int64_t fallback) {
  const char *text = steps_text(plan, name);
  return text && *text ? strtoll(text, NULL, 10) : fallback;
}
