/* gRPC's length-prefixed messages, and the data messages in which the runner protocol carries a body.
 * No Lua and no I/O. Errors are negative errno codes. */
#pragma once

#include "net/buffer.h"

enum { FN_GRPC_MAX_MESSAGE = 4 << 20, FN_GRPC_MAX_DATA = 10240 };

/* The bytes of a stream that have come and not been read. Zeroed is empty. */
typedef struct {
  fn_buffer bytes;
  size_t start;
} fn_inbox;

void fn_inbox_add(fn_inbox *inbox, fn_span bytes);

/* Takes the next message, which is valid until the next add. Returns 1; 0 if it has not all come; -EMSGSIZE;
 * -ENOTSUP if it is compressed; or -ENOMEM. After an error the inbox stays as it is. */
int fn_inbox_next(fn_inbox *inbox, fn_span *message);

static inline bool fn_inbox_is_empty(const fn_inbox *inbox) { return inbox->start == inbox->bytes.size; }

void fn_grpc_put_message(fn_buffer *out, fn_span message);

/* Appends `bytes` as data messages: none, if there are no bytes. */
void fn_grpc_put_data(fn_buffer *out, fn_span bytes);

/* Appends the empty data message that ends a request's body. */
void fn_grpc_put_eof(fn_buffer *out);

/* If `message` is a data message, gives its bytes to `sink`, sets `eof` and returns 1. Returns 0 for another
 * kind of message, and -EPROTO for a broken one. */
int fn_grpc_open_data(fn_span message, void (*sink)(void *owner, fn_span bytes), void *owner, bool *eof);
