/* The lua/ tree, compiled into the executable by scripts/embed.lua. */
#pragma once

#include <stddef.h>

typedef struct {
  const char *name; /* the path below lua/, such as "fn/task/init.lua" */
  size_t size;
  const char *text;
} fn_embedded_file;

/* Ends with an entry whose name is NULL. */
extern const fn_embedded_file fn_embedded_files[];
