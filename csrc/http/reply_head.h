/* Formats the head of a reply to a client. */
#pragma once

#include "net/buffer.h"

typedef struct {
  int status;
  fn_span headers;    /* framing and hop headers among them are dropped */
  fn_span call_id;    /* for Fn-Call-Id, unless it is empty */
  uint64_t body_size; /* unless streamed */
  fn_span opening;    /* of the body, for guessing a type that the headers do not give */
  bool streamed, to_head_request, to_http_1_0, keep_alive;
} fn_reply_head;

/* Does a body follow this head? */
bool fn_reply_has_body(const fn_reply_head *head);

void fn_reply_head_write(fn_buffer *out, const fn_reply_head *head);
