#include "http/reply_head.h"

#include <string.h>
#include <time.h>

#include "http/headers.h"
#include "http/sniff.h"

static const char *const REASONS[] = {
    [200] = "OK",
    [201] = "Created",
    [202] = "Accepted",
    [204] = "No Content",
    [206] = "Partial Content",
    [301] = "Moved Permanently",
    [302] = "Found",
    [303] = "See Other",
    [304] = "Not Modified",
    [307] = "Temporary Redirect",
    [308] = "Permanent Redirect",
    [400] = "Bad Request",
    [401] = "Unauthorized",
    [403] = "Forbidden",
    [404] = "Not Found",
    [405] = "Method Not Allowed",
    [408] = "Request Timeout",
    [409] = "Conflict",
    [410] = "Gone",
    [413] = "Request Entity Too Large",
    [415] = "Unsupported Media Type",
    [417] = "Expectation Failed",
    [422] = "Unprocessable Entity",
    [429] = "Too Many Requests",
    [431] = "Request Header Fields Too Large",
    [500] = "Internal Server Error",
    [501] = "Not Implemented",
    [502] = "Bad Gateway",
    [503] = "Service Unavailable",
    [504] = "Gateway Timeout",
};

static fn_span reason(int status) {
  bool known = status >= 0 && (size_t)status < sizeof REASONS / sizeof *REASONS && REASONS[status];
  return known ? (fn_span){REASONS[status], strlen(REASONS[status])} : FN_SPAN("Status");
}

static fn_span date_line(void) {
  static char line[64];
  static size_t size;
  static time_t formatted_at;
  time_t now = time(NULL);
  struct tm utc;
  if (now != formatted_at && gmtime_r(&now, &utc)) {
    size = strftime(line, sizeof line, "Date: %a, %d %b %Y %H:%M:%S GMT\r\n", &utc);
    formatted_at = now;
  }
  return (fn_span){line, size};
}

static bool is_number(fn_span text) {
  for (size_t i = 0; i < text.size; i++)
    if (text.data[i] < '0' || text.data[i] > '9') return false;
  return text.size > 0 && text.size < 19;
}

static bool status_has_body(int status) { return status != 204 && status != 304; }

bool fn_reply_has_body(const fn_reply_head *head) {
  return status_has_body(head->status) && !head->to_head_request;
}

static void write_framing(fn_buffer *out, const fn_reply_head *head, fn_span stated_length) {
  if (!status_has_body(head->status)) return;
  if (head->streamed) {
    if (!head->to_http_1_0) fn_buffer_append(out, FN_SPAN("Transfer-Encoding: chunked\r\n"));
    return;
  }
  fn_buffer_append(out, FN_SPAN("Content-Length: "));
  if (head->to_head_request && head->body_size == 0 && is_number(stated_length))
    fn_buffer_append(out, stated_length);
  else
    fn_buffer_append_decimal(out, head->body_size);
  fn_buffer_append(out, FN_SPAN("\r\n"));
}

static void write_guessed_type(fn_buffer *out, fn_span opening) {
  const char *type = fn_sniff(opening);
  fn_headers_add(out, FN_SPAN("Content-Type: "), (fn_span){type, strlen(type)});
}

void fn_reply_head_write(fn_buffer *out, const fn_reply_head *head) {
  fn_buffer_append(out, FN_SPAN("HTTP/1.1 "));
  fn_buffer_append_decimal(out, (uint64_t)head->status);
  fn_buffer_append(out, FN_SPAN(" "));
  fn_buffer_append(out, reason(head->status));
  fn_buffer_append(out, FN_SPAN("\r\n"));

  fn_span rest = head->headers, stated_length = {0};
  bool dated = false, typed = false;
  for (fn_field field; fn_headers_next(&rest, &field);) {
    dated = dated || fn_name_is(field.name, FN_SPAN("Date"));
    typed = typed || fn_name_is(field.name, FN_SPAN("Content-Type")) ||
            fn_name_is(field.name, FN_SPAN("Content-Encoding"));
    if (fn_name_is(field.name, FN_SPAN("Content-Length")))
      stated_length = field.value;
    else if (!fn_field_is_hop(&field))
      fn_buffer_append(out, field.line);
  }
  if (head->call_id.size > 0) fn_headers_add(out, FN_SPAN("Fn-Call-Id: "), head->call_id);
  if (!typed && head->opening.size > 0) write_guessed_type(out, head->opening);
  if (!dated) fn_buffer_append(out, date_line());
  write_framing(out, head, stated_length);
  if (!head->keep_alive)
    fn_buffer_append(out, FN_SPAN("Connection: close\r\n"));
  else if (head->to_http_1_0)
    fn_buffer_append(out, FN_SPAN("Connection: keep-alive\r\n"));
  fn_buffer_append(out, FN_SPAN("\r\n"));
}
