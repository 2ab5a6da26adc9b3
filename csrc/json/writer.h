/* Spells JSON's strings and numbers. */
#pragma once

#include <stdint.h>

#include "net/buffer.h"

/* Invalid UTF-8 becomes U+FFFD. */
void fn_json_write_string(fn_buffer *out, const char *text, size_t size);

void fn_json_write_integer(fn_buffer *out, int64_t value);

/* Writes the fewest digits that read back as `value`, which must be finite. */
void fn_json_write_float(fn_buffer *out, double value);
