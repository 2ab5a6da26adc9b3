/* Splits JSON (RFC 8259) into tokens and checks its grammar, in one pass and without allocating. */
#pragma once

#include "net/buffer.h"

enum { FN_JSON_MAX_DEPTH = 512 };

typedef enum {
  FN_JSON_ERROR,
  FN_JSON_END, /* of the text */
  FN_JSON_OBJECT,
  FN_JSON_ARRAY,
  FN_JSON_CLOSE, /* of the innermost object or array */
  FN_JSON_STRING,
  FN_JSON_INTEGER,
  FN_JSON_FLOAT,
  FN_JSON_TRUE,
  FN_JSON_FALSE,
  FN_JSON_NULL,
} fn_json_token;

typedef enum {
  FN_JSON_WANT_VALUE,
  FN_JSON_WANT_FIRST, /* item of an object or array, or its end */
  FN_JSON_WANT_COLON,
  FN_JSON_WANT_MORE, /* a value has just ended */
} fn_json_state;

typedef struct {
  const char *text, *end;
  const char *token, *at; /* the last token lies between these; after an error, `at` is its place */
  bool plain;             /* the last string has neither an escape nor invalid UTF-8 */
  const char *error;      /* what is wrong, once FN_JSON_ERROR was returned */
  fn_json_state state;
  int depth;
  int max_depth; /* may be lowered before the first token */
  char closers[FN_JSON_MAX_DEPTH];
} fn_json_reader;

/* Skips a byte order mark. `text` must outlive the reader and be followed by a NUL. */
void fn_json_reader_init(fn_json_reader *reader, const char *text, size_t size);

/* An object's names come as strings, each before its value. An error is final. */
fn_json_token fn_json_next(fn_json_reader *reader);

/* Appends what the last string stands for. Invalid UTF-8 and lone surrogates become U+FFFD. */
void fn_json_unescape(const fn_json_reader *reader, fn_buffer *out);

/* Reads the next value and appends it as it is spelled, less its white space. Returns false on an error. */
bool fn_json_copy_value(fn_json_reader *reader, fn_buffer *out);

/* Writes the error, with its line and column, into `message`. */
void fn_json_describe_error(const fn_json_reader *reader, char *message, size_t size);
