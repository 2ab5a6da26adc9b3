#include "http/message.h"

#include <stdio.h>

#include "http/headers.h"

static int on_target(llhttp_t *parser, const char *at, size_t size) {
  fn_buffer_append(&((fn_message *)parser->data)->target, (fn_span){at, size});
  return 0;
}

static int on_target_complete(llhttp_t *parser) {
  ((fn_message *)parser->data)->past_target = true;
  return 0;
}

/* This and the next two ignore trailers. */
static int on_field_bytes(llhttp_t *parser, const char *at, size_t size) {
  fn_message *message = parser->data;
  if (message->stage == FN_MESSAGE_HEAD) fn_buffer_append(&message->headers, (fn_span){at, size});
  return 0;
}

static int on_name_complete(llhttp_t *parser) {
  fn_message *message = parser->data;
  fn_buffer *headers = &message->headers;
  if (message->stage != FN_MESSAGE_HEAD) return 0;
  if (headers->size == message->field_start ||
      !fn_name_canonicalize(headers->data + message->field_start, headers->size - message->field_start))
    return -1;
  fn_buffer_append(headers, FN_SPAN(": "));
  message->field_start = headers->size;
  return 0;
}

static int on_value_complete(llhttp_t *parser) {
  fn_message *message = parser->data;
  fn_buffer *headers = &message->headers;
  if (message->stage != FN_MESSAGE_HEAD) return 0;
  while (headers->size > message->field_start &&
         (headers->data[headers->size - 1] == ' ' || headers->data[headers->size - 1] == '\t'))
    headers->size--;
  if (!fn_value_is_valid(fn_span_from(fn_buffer_span(headers), message->field_start))) return -1;
  fn_buffer_append(headers, FN_SPAN("\r\n"));
  message->field_start = headers->size;
  return 0;
}

static bool is_interim(const llhttp_t *parser) {
  return parser->type == HTTP_RESPONSE && parser->status_code / 100 == 1 && parser->status_code != 101;
}

static int on_head_complete(llhttp_t *parser) {
  fn_message *message = parser->data;
  if (message->headers.failed || message->target.failed || parser->http_major != 1) return -1;
  parser->upgrade = 0; /* an offer that we never take up */
  if (is_interim(parser)) {
    message->headers.size = message->field_start = 0;
    return 1; /* no body */
  }
  /* Only chunking can be undone here, and HTTP/1.0 has none. */
  fn_span coding = {0};
  if (parser->flags & F_TRANSFER_ENCODING &&
      (fn_headers_find(fn_buffer_span(&message->headers), FN_SPAN("Transfer-Encoding"), &coding) != 1 ||
       !fn_name_is(coding, FN_SPAN("chunked")) || parser->flags & F_CONTENT_LENGTH ||
       parser->http_minor == 0))
    return -1;
  if (parser->flags & F_CONTENT_LENGTH)
    message->declared_size = (int64_t)fn_min(parser->content_length, INT64_MAX);
  message->keep_alive = llhttp_should_keep_alive(parser);
  message->stage = FN_MESSAGE_BODY;
  message->framing_left = message->head_limit;
  return 0;
}

static int on_body(llhttp_t *parser, const char *at, size_t size) {
  fn_message *message = parser->data;
  message->framing_left = message->head_limit;
  message->body_size += size;
  if (!message->body_error && message->body_size > message->body_limit)
    fn_message_drop_body(message, UV_EMSGSIZE);
  if (message->body_error || size == 0) return 0;
  if (!message->body) {
    message->body = fn_body_new(message->budget);
    if (!message->body) return -1;
    fn_body_watch(message->body, message->on_body_settled, message->owner);
  }
  fn_body_append(message->body, (fn_span){at, size});
  return 0;
}

static int on_complete(llhttp_t *parser) {
  if (is_interim(parser)) return 0;
  ((fn_message *)parser->data)->stage = FN_MESSAGE_COMPLETE;
  return HPE_PAUSED;
}

static const llhttp_settings_t CALLBACKS = {
    .on_url = on_target,
    .on_url_complete = on_target_complete,
    .on_header_field = on_field_bytes,
    .on_header_field_complete = on_name_complete,
    .on_header_value = on_field_bytes,
    .on_header_value_complete = on_value_complete,
    .on_headers_complete = on_head_complete,
    .on_body = on_body,
    .on_message_complete = on_complete,
};

void fn_message_begin(fn_message *message, llhttp_type_t type, uint64_t head_limit) {
  fn_body_release(fn_message_take_body(message));
  fn_buffer_reset(&message->target);
  fn_buffer_reset(&message->headers);
  llhttp_init(&message->parser, type, &CALLBACKS);
  message->parser.data = message;
  message->stage = FN_MESSAGE_HEAD;
  message->declared_size = -1;
  message->body_size = message->field_start = 0;
  message->body_error = 0;
  message->body_limit = UINT64_MAX;
  message->head_limit = message->framing_left = head_limit;
  message->keep_alive = false;
  message->past_target = type == HTTP_RESPONSE;
}

void fn_message_free(fn_message *message) {
  fn_body_release(fn_message_take_body(message));
  fn_buffer_free(&message->target);
  fn_buffer_free(&message->headers);
}

static ssize_t parse(fn_message *message, fn_span bytes) {
  llhttp_errno_t outcome = llhttp_execute(&message->parser, bytes.data, bytes.size);
  if (outcome == HPE_PAUSED) return llhttp_get_error_pos(&message->parser) - bytes.data;
  return outcome == HPE_OK ? (ssize_t)bytes.size : UV_EPROTO;
}

/* llhttp refuses UTF-8 in a target, which Fn accepts and some clients send: it is given percent-encoded. */
static ssize_t parse_request_line(fn_message *message, fn_span bytes) {
  size_t ascii = 0;
  while (ascii < bytes.size && (unsigned char)bytes.data[ascii] < 0x80)
    if (bytes.data[ascii++] == '\n') return parse(message, (fn_span){bytes.data, ascii});
  if (ascii > 0) return parse(message, (fn_span){bytes.data, ascii});
  char encoded[4];
  (void)snprintf(encoded, sizeof encoded, "%%%02X", (unsigned char)bytes.data[0]);
  return parse(message, (fn_span){encoded, 3}) < 0 ? UV_EPROTO : 1;
}

ssize_t fn_message_feed(fn_message *message, fn_span bytes) {
  size_t used = 0;
  while (used < bytes.size && message->stage != FN_MESSAGE_COMPLETE) {
    if (message->framing_left == 0) return UV_E2BIG;
    fn_span piece = {bytes.data + used, fn_min(bytes.size - used, message->framing_left)};
    fn_message_stage stage = message->stage;
    uint64_t body_size = message->body_size;
    ssize_t parsed = message->past_target ? parse(message, piece) : parse_request_line(message, piece);
    if (parsed < 0) return parsed;
    if (stage == message->stage && body_size == message->body_size) message->framing_left -= (size_t)parsed;
    used += (size_t)parsed;
  }
  return (ssize_t)used;
}

int fn_message_finish(fn_message *message) {
  if (message->stage == FN_MESSAGE_BODY) llhttp_finish(&message->parser);
  return message->stage == FN_MESSAGE_COMPLETE ? 0 : UV_EOF;
}

void fn_message_limit_body(fn_message *message, uint64_t limit) {
  message->body_limit = limit;
  if (message->body_size > limit || (message->declared_size > 0 && (uint64_t)message->declared_size > limit))
    fn_message_drop_body(message, UV_EMSGSIZE);
}

void fn_message_drop_body(fn_message *message, int why) {
  message->body_error = why;
  fn_body_release(fn_message_take_body(message));
}

int fn_message_body_error(const fn_message *message) {
  return message->body_error ? message->body_error : fn_body_error(message->body);
}

fn_body *fn_message_take_body(fn_message *message) {
  fn_body *body = message->body;
  if (body) fn_body_watch(body, NULL, NULL);
  message->body = NULL;
  return body;
}
