/* Lua's allocator. A call touches hundreds of small objects with cold caches, so its cost depends on how many
 * pages they lie in. Here they are packed by size, without headers, into huge pages. */
#pragma once

#include <stddef.h>

/* A lua_Alloc, for one thread. */
void *fn_heap_allocate(void *unused, void *block, size_t old_size, size_t size);
