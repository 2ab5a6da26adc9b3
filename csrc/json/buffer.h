/* Bytes that grow. A failed allocation is remembered, so that a writer checks once, at its end. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
  char *bytes;
  size_t size, capacity;
  bool failed;
} fn_json_buffer;

void fn_json_append(fn_json_buffer *buffer, const void *bytes, size_t size);

static inline void fn_json_append_byte(fn_json_buffer *buffer, char byte) {
  if (buffer->size < buffer->capacity) {
    buffer->bytes[buffer->size++] = byte;
  } else {
    fn_json_append(buffer, &byte, 1);
  }
}

/* Leaves the buffer empty and usable. */
void fn_json_buffer_free(fn_json_buffer *buffer);
