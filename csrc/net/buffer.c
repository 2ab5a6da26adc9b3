#include "net/buffer.h"

#include <stdlib.h>
#include <string.h>

enum { SMALLEST = 128, WORTH_KEEPING = 2048 };

static bool grow(fn_buffer *buffer, size_t needed) {
  size_t capacity = buffer->capacity ? buffer->capacity * 2 : SMALLEST;
  if (capacity < needed) capacity = needed;
  char *data = realloc(buffer->data, capacity);
  if (!data) return false;
  buffer->data = data;
  buffer->capacity = capacity;
  return true;
}

void fn_buffer_append(fn_buffer *buffer, fn_span bytes) {
  if (bytes.size == 0 || buffer->failed) return;
  if (bytes.size > buffer->capacity - buffer->size && !grow(buffer, buffer->size + bytes.size)) {
    buffer->failed = true;
    return;
  }
  memcpy(buffer->data + buffer->size, bytes.data, bytes.size);
  buffer->size += bytes.size;
}

void fn_buffer_append_decimal(fn_buffer *buffer, uint64_t number) {
  char digits[20];
  size_t first = sizeof digits;
  do {
    digits[--first] = (char)('0' + number % 10);
    number /= 10;
  } while (number);
  fn_buffer_append(buffer, (fn_span){digits + first, sizeof digits - first});
}

void fn_buffer_reset(fn_buffer *buffer) {
  if (buffer->capacity > WORTH_KEEPING) fn_buffer_free(buffer);
  buffer->size = 0;
  buffer->failed = false;
}

void fn_buffer_free(fn_buffer *buffer) {
  free(buffer->data);
  *buffer = (fn_buffer){0};
}
