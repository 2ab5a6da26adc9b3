/* Writes a head, a body and a suffix to a stream, as fast as the peer takes them and with little in memory.
 */
#pragma once

#include "http/body.h"
#include "net/stream.h"

enum { FN_SENDER_PENDING = 1 };

typedef struct {
  /* Set by the owner, once. `on_sent` ends a send that was pending. */
  void (*on_sent)(void *owner, int status);
  void *owner;

  fn_buffer head; /* filled by the owner before each send */
  bool active;
  uint64_t sent; /* of the three parts together, in the latest send */

  fn_stream *stream;
  fn_body *body;
  fn_span suffix;
  fn_body_read *read;
} fn_sender;

/* Returns 0 if all was written, FN_SENDER_PENDING, or a negative code. Takes its own reference to `body`,
 * which may be NULL. `suffix` must be static. */
int fn_sender_start(fn_sender *sender, fn_stream *stream, fn_body *body, fn_span suffix);

/* Pass on the stream's on_drain. */
void fn_sender_drained(fn_sender *sender, int status);

/* Gives up the send under way, if any, and empties the head. */
void fn_sender_stop(fn_sender *sender);
void fn_sender_free(fn_sender *sender);
