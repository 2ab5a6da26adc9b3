#include "json/reader.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "json/unicode.h"

static const char ESCAPES[] = "\"\\/bfnrt", ESCAPED[] = "\"\\/\b\f\n\r\t";

void fn_json_reader_init(fn_json_reader *reader, const char *text, size_t size) {
  reader->end = text + size;
  if (size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0) text += 3;
  reader->text = reader->token = reader->at = text;
  reader->plain = true;
  reader->error = NULL;
  reader->state = FN_JSON_WANT_VALUE;
  reader->depth = 0;
  reader->max_depth = FN_JSON_MAX_DEPTH;
}

static fn_json_token fail(fn_json_reader *reader, const char *error) {
  reader->error = error;
  return FN_JSON_ERROR;
}

static void skip_space(fn_json_reader *reader) {
  while (*reader->at == ' ' || *reader->at == '\n' || *reader->at == '\t' || *reader->at == '\r')
    reader->at++;
  reader->token = reader->at;
}

static bool accept(fn_json_reader *reader, char byte) {
  if (*reader->at != byte) return false;
  reader->at++;
  return true;
}

static bool accept_digits(fn_json_reader *reader) {
  const char *start = reader->at;
  while (*reader->at >= '0' && *reader->at <= '9') reader->at++;
  return reader->at > start;
}

static fn_json_token read_number(fn_json_reader *reader) {
  fn_json_token token = FN_JSON_INTEGER;
  bool negative = accept(reader, '-');
  if (!accept(reader, '0') && !accept_digits(reader)) {
    return fail(reader, negative ? "expected a digit" : "expected a value");
  }
  if (accept(reader, '.')) {
    if (!accept_digits(reader)) return fail(reader, "expected a digit");
    token = FN_JSON_FLOAT;
  }
  if (accept(reader, 'e') || accept(reader, 'E')) {
    if (!accept(reader, '+')) accept(reader, '-');
    if (!accept_digits(reader)) return fail(reader, "expected a digit");
    token = FN_JSON_FLOAT;
  }
  return token;
}

/* The code unit that the \uXXXX at `at` stands for, or -1. */
static int code_unit(const char *at) {
  if (at[0] != '\\' || at[1] != 'u') return -1;
  int unit = 0;
  for (int i = 2; i < 6; i++) {
    if (!isxdigit((unsigned char)at[i])) return -1;
    unit = unit * 16 + (at[i] <= '9' ? at[i] - '0' : (at[i] | 0x20) - 'a' + 10);
  }
  return unit;
}

static fn_json_token read_string(fn_json_reader *reader) {
  reader->at++;
  for (reader->plain = true;; reader->plain = false) {
    reader->at = fn_json_skip_plain(reader->at, reader->end);
    if (accept(reader, '"')) return FN_JSON_STRING;
    if (reader->at == reader->end) return fail(reader, "expected '\"'");
    if ((unsigned char)*reader->at < 0x20) return fail(reader, "a control character must be escaped");
    if (code_unit(reader->at) >= 0) {
      reader->at += 6;
    } else if (accept(reader, '\\') && !memchr(ESCAPES, *reader->at, sizeof ESCAPES - 1)) {
      return fail(reader, "invalid escape");
    } else {
      reader->at++;
    }
  }
}

static fn_json_token read_word(fn_json_reader *reader, const char *word, fn_json_token token) {
  size_t size = strlen(word);
  if (strncmp(reader->at, word, size) != 0) return fail(reader, "expected a value");
  reader->at += size;
  return token;
}

static fn_json_token open_container(fn_json_reader *reader, char closer, fn_json_token token) {
  if (reader->depth == reader->max_depth) return fail(reader, "nested too deeply");
  reader->closers[reader->depth++] = closer;
  reader->at++;
  reader->state = FN_JSON_WANT_FIRST;
  return token;
}

static fn_json_token read_value(fn_json_reader *reader) {
  skip_space(reader);
  reader->state = FN_JSON_WANT_MORE;
  switch (*reader->at) {
    case '{':
      return open_container(reader, '}', FN_JSON_OBJECT);
    case '[':
      return open_container(reader, ']', FN_JSON_ARRAY);
    case '"':
      return read_string(reader);
    case 't':
      return read_word(reader, "true", FN_JSON_TRUE);
    case 'f':
      return read_word(reader, "false", FN_JSON_FALSE);
    case 'n':
      return read_word(reader, "null", FN_JSON_NULL);
    default:
      return read_number(reader);
  }
}

static fn_json_token read_item(fn_json_reader *reader) {
  char closer = reader->closers[reader->depth - 1];
  if (accept(reader, closer)) {
    reader->depth--;
    reader->state = FN_JSON_WANT_MORE;
    return FN_JSON_CLOSE;
  }
  if (reader->state == FN_JSON_WANT_MORE && !accept(reader, ',')) {
    return fail(reader, closer == '}' ? "expected ',' or '}'" : "expected ',' or ']'");
  }
  if (closer == ']') return read_value(reader);
  skip_space(reader);
  reader->state = FN_JSON_WANT_COLON;
  return *reader->at == '"' ? read_string(reader) : fail(reader, "expected a name in double quotes");
}

fn_json_token fn_json_next(fn_json_reader *reader) {
  if (reader->error) return FN_JSON_ERROR;
  skip_space(reader);
  if (reader->state == FN_JSON_WANT_VALUE) return read_value(reader);
  if (reader->state == FN_JSON_WANT_COLON) {
    return accept(reader, ':') ? read_value(reader) : fail(reader, "expected ':'");
  }
  if (reader->depth > 0) return read_item(reader);
  return reader->at == reader->end ? FN_JSON_END : fail(reader, "expected the end of the text");
}

/* Appends what the escape at `at` stands for, and returns its end. */
static const char *unescape_one(const char *at, fn_buffer *out) {
  int unit = code_unit(at);
  if (unit < 0) {
    fn_buffer_append_byte(out, ESCAPED[strchr(ESCAPES, at[1]) - ESCAPES]);
    return at + 2;
  }
  int low = unit >> 10 == 0xd800 >> 10 ? code_unit(at + 6) : -1;
  if (low >= 0xdc00 && low <= 0xdfff) {
    fn_utf8_append(out, (uint32_t)(0x10000 + ((unit & 0x3ff) << 10 | (low & 0x3ff))));
    return at + 12;
  }
  fn_utf8_append(out, unit >= 0xd800 && unit <= 0xdfff ? FN_UNICODE_REPLACEMENT : (uint32_t)unit);
  return at + 6;
}

static void append_text(const char *at, const char *end, bool unescape, fn_buffer *out) {
  for (;;) {
    const char *stop = fn_json_skip_plain(at, end);
    fn_buffer_append(out, (fn_span){at, (size_t)(stop - at)});
    if (stop == end) return;
    at = stop + 1;
    if ((unsigned char)*stop >= 0x80) {
      fn_utf8_append(out, FN_UNICODE_REPLACEMENT);
    } else if (unescape) {
      at = unescape_one(stop, out);
    } else {
      fn_buffer_append_byte(out, *stop);
    }
  }
}

void fn_json_unescape(const fn_json_reader *reader, fn_buffer *out) {
  append_text(reader->token + 1, reader->at - 1, true, out);
}

bool fn_json_copy_value(fn_json_reader *reader, fn_buffer *out) {
  int depth = reader->depth;
  do {
    fn_json_state before = reader->depth > depth ? reader->state : FN_JSON_WANT_VALUE;
    fn_json_token token = fn_json_next(reader);
    if (token == FN_JSON_ERROR) return false;
    if (before == FN_JSON_WANT_COLON) fn_buffer_append_byte(out, ':');
    if (before == FN_JSON_WANT_MORE && token != FN_JSON_CLOSE) fn_buffer_append_byte(out, ',');
    append_text(reader->token, reader->at, false, out);
  } while (reader->depth > depth);
  return true;
}

void fn_json_describe_error(const fn_json_reader *reader, char *message, size_t size) {
  size_t line = 1, column = 1;
  for (const char *at = reader->text; at < reader->at; at++) {
    if (*at == '\n') {
      line++;
      column = 1;
    } else if ((*at & 0xc0) != 0x80) {
      column++;
    }
  }
  char found[24] = "the end of the text";
  unsigned char byte = (unsigned char)*reader->at;
  if (strncmp(reader->text, "\xff\xfe", 2) == 0 || strncmp(reader->text, "\xfe\xff", 2) == 0) {
    (void)snprintf(found, sizeof found, "UTF-16, not UTF-8");
  } else if (reader->at < reader->end) {
    (void)snprintf(found, sizeof found, byte >= ' ' && byte <= '~' ? "'%c'" : "byte 0x%02x", byte);
  }
  (void)snprintf(message, size, "line %zu, column %zu: %s (found %s)", line, column, reader->error, found);
}
