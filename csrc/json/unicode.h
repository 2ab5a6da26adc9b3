/* The UTF-8 that reading and writing JSON need. */
#pragma once

#include <stdint.h>

#include "net/buffer.h"

enum { FN_UNICODE_REPLACEMENT = 0xfffd };

/* The length of the well-formed sequence that starts at `at` with a byte above 127, or 0. */
size_t fn_utf8_sequence(const char *at, const char *end);

void fn_utf8_append(fn_buffer *out, uint32_t code_point);

/* The first byte from `at` on that a JSON string cannot hold as it is, or `end`. */
const char *fn_json_skip_plain(const char *at, const char *end);
