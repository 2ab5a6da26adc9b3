#include "json/buffer.h"

#include <stdlib.h>
#include <string.h>

enum { SPARE_BYTES = 256 };

void fn_json_append(fn_json_buffer *buffer, const void *bytes, size_t size) {
  if (size == 0 || buffer->failed) return;
  if (size > buffer->capacity - buffer->size) {
    size_t capacity = buffer->capacity * 2 + size + SPARE_BYTES;
    char *grown = realloc(buffer->bytes, capacity);
    if (!grown) {
      buffer->failed = true;
      return;
    }
    buffer->bytes = grown;
    buffer->capacity = capacity;
  }
  memcpy(buffer->bytes + buffer->size, bytes, size);
  buffer->size += size;
}

void fn_json_buffer_free(fn_json_buffer *buffer) {
  free(buffer->bytes);
  *buffer = (fn_json_buffer){0};
}
