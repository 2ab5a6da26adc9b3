#include "http/sender.h"

/* What a full socket refuses is read again later, so that a slow peer costs only QUEUE_LIMIT. */
enum { READ_SIZE = 512 * 1024, QUEUE_LIMIT = 16 * 1024 };

static uint64_t body_offset(const fn_sender *sender) {
  return fn_min(sender->sent - fn_min(sender->sent, sender->head.size), fn_body_size(sender->body));
}

/* Writes on from `sent` until the stream queues or `piece`, the body's next bytes, is used up. */
static int write_piece(fn_sender *sender, fn_span piece) {
  uint64_t piece_start = sender->head.size + body_offset(sender);
  uint64_t body_end = sender->head.size + fn_body_size(sender->body);
  fn_span suffix = piece_start + piece.size == body_end ? sender->suffix : FN_SPAN("");
  while (sender->sent < piece_start + piece.size + suffix.size && fn_stream_queued(sender->stream) == 0) {
    uint64_t sent = sender->sent;
    fn_span parts[] = {
        fn_span_from(fn_buffer_span(&sender->head), fn_min(sent, sender->head.size)),
        fn_span_from(piece, fn_min(sent - fn_min(sent, piece_start), piece.size)),
        fn_span_from(suffix, sent - fn_min(sent, body_end)),
    };
    ssize_t taken = fn_stream_write(sender->stream, parts, 3, QUEUE_LIMIT);
    if (taken < 0) return (int)taken;
    sender->sent += (uint64_t)taken;
  }
  return 0;
}

static void on_read(void *owner, int status, fn_span bytes);

static int advance(fn_sender *sender) {
  fn_span piece = FN_SPAN("");
  bool in_memory = fn_body_in_memory(sender->body, body_offset(sender), &piece);
  int status = write_piece(sender, piece);
  if (status < 0) return status;
  if (fn_stream_queued(sender->stream) > 0) return FN_SENDER_PENDING;
  if (in_memory) return 0;
  uint64_t offset = body_offset(sender);
  size_t size = fn_min(fn_body_size(sender->body) - offset, READ_SIZE);
  sender->read = fn_body_start_read(sender->body, offset, size, on_read, sender);
  return sender->read ? FN_SENDER_PENDING : UV_ENOMEM;
}

static void go_on(fn_sender *sender, int status) {
  if (status == 0) status = advance(sender);
  if (status == FN_SENDER_PENDING) return;
  fn_sender_stop(sender);
  sender->on_sent(sender->owner, status);
}

static void on_read(void *owner, int status, fn_span bytes) {
  fn_sender *sender = owner;
  sender->read = NULL;
  go_on(sender, status < 0 ? status : write_piece(sender, bytes));
}

int fn_sender_start(fn_sender *sender, fn_stream *stream, fn_body *body, fn_span suffix) {
  sender->stream = stream;
  sender->body = fn_body_retain(body);
  sender->suffix = suffix;
  sender->sent = 0;
  sender->active = true;
  int status = sender->head.failed ? UV_ENOMEM : advance(sender);
  if (status != FN_SENDER_PENDING) fn_sender_stop(sender);
  return status;
}

void fn_sender_drained(fn_sender *sender, int status) {
  if (sender->active && (status < 0 || !sender->read)) go_on(sender, status);
}

void fn_sender_stop(fn_sender *sender) {
  fn_body_abandon_read(sender->read);
  fn_body_release(sender->body);
  fn_buffer_reset(&sender->head);
  sender->read = NULL;
  sender->body = NULL;
  sender->active = false;
}

void fn_sender_free(fn_sender *sender) {
  fn_sender_stop(sender);
  fn_buffer_free(&sender->head);
}
