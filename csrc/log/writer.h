/* Writes lines to a descriptor from a thread of its own, so that a stalled pipe or a slow disk never holds
 * up the caller. Lines that do not fit in the queue, or that the descriptor refuses, are dropped and counted.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct fn_log_writer fn_log_writer;

typedef struct {
  uint64_t dropped; /* lines, since the writer was opened */
  bool healthy;     /* the last write succeeded, and the queue is at most half full */
} fn_log_status;

/* Writes to a duplicate of `fd`, and queues up to `capacity` bytes besides those being written. Returns 0 or
 * a negative errno. */
int fn_log_writer_open(fn_log_writer **out, int fd, size_t capacity);

/* Queues a line, which must end in its only newline. */
fn_log_status fn_log_writer_add(fn_log_writer *writer, const char *line, size_t size);

/* Blocks until the queue is empty, for `timeout_ms` at most. Returns whether it is. */
bool fn_log_writer_flush(fn_log_writer *writer, unsigned timeout_ms);

/* Gives the writer up without waiting for a write that is stalled. Flush first, or lines may be lost. */
void fn_log_writer_close(fn_log_writer *writer);
