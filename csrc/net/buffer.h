/* Bytes: a borrowed span, and a buffer that grows. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
  const char *data;
  size_t size;
} fn_span;

#define FN_SPAN(literal) ((fn_span){"" literal, sizeof(literal) - 1})

/* Zeroed is empty. A failed allocation sets `failed` and drops that append and all later ones, so that a
 * run of appends needs one check at its end. */
typedef struct {
  char *data;
  size_t size, capacity;
  bool failed;
} fn_buffer;

void fn_buffer_append(fn_buffer *buffer, fn_span bytes);
void fn_buffer_append_decimal(fn_buffer *buffer, uint64_t number);

/* Empties it, keeping its memory only if that is little. */
void fn_buffer_reset(fn_buffer *buffer);
void fn_buffer_free(fn_buffer *buffer);

static inline void fn_buffer_append_byte(fn_buffer *buffer, char byte) {
  if (buffer->size < buffer->capacity && !buffer->failed) {
    buffer->data[buffer->size++] = byte;
  } else {
    fn_buffer_append(buffer, (fn_span){&byte, 1});
  }
}

static inline fn_span fn_buffer_span(const fn_buffer *buffer) {
  return (fn_span){buffer->data ? buffer->data : "", buffer->size};
}

static inline fn_span fn_span_from(fn_span span, size_t offset) {
  return (fn_span){span.data + offset, span.size - offset};
}

static inline uint64_t fn_min(uint64_t a, uint64_t b) { return a < b ? a : b; }
