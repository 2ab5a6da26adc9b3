#include "json/writer.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "json/unicode.h"

static void write_escape(fn_buffer *out, unsigned char byte) {
  static const char escaped[] = "\"\\\n\r\t", escapes[] = "\"\\nrt", hex[] = "0123456789abcdef";
  const char *known = memchr(escaped, byte, sizeof escaped - 1);
  if (known) {
    fn_buffer_append(out, (fn_span){(char[]){'\\', escapes[known - escaped]}, 2});
  } else {
    fn_buffer_append(out, (fn_span){(char[]){'\\', 'u', '0', '0', hex[byte >> 4], hex[byte & 15]}, 6});
  }
}

void fn_json_write_string(fn_buffer *out, const char *text, size_t size) {
  const char *end = text + size;
  fn_buffer_append_byte(out, '"');
  for (;;) {
    const char *stop = fn_json_skip_plain(text, end);
    fn_buffer_append(out, (fn_span){text, (size_t)(stop - text)});
    if (stop == end) break;
    if ((unsigned char)*stop >= 0x80) {
      fn_utf8_append(out, FN_UNICODE_REPLACEMENT);
    } else {
      write_escape(out, (unsigned char)*stop);
    }
    text = stop + 1;
  }
  fn_buffer_append_byte(out, '"');
}

void fn_json_write_integer(fn_buffer *out, int64_t value) {
  char digits[24], *end = digits + sizeof digits, *first = end;
  uint64_t rest = value < 0 ? 0 - (uint64_t)value : (uint64_t)value;
  do {
    *--first = (char)('0' + rest % 10);
    rest /= 10;
  } while (rest > 0);
  if (value < 0) *--first = '-';
  fn_buffer_append(out, (fn_span){first, (size_t)(end - first)});
}

void fn_json_write_float(fn_buffer *out, double value) {
  if (value != 0 && fabs(value) <= 0x1p53 && value == trunc(value)) {
    fn_json_write_integer(out, (int64_t)value);
    return;
  }
  char text[32];
  /* %g drops trailing zeros, so a normal number loses nothing by starting at DBL_DIG digits. */
  for (int digits = isnormal(value) ? DBL_DIG : 1; digits <= DBL_DECIMAL_DIG; digits++) {
    (void)snprintf(text, sizeof text, "%.*g", digits, value);
    if (strtod(text, NULL) == value) break;
  }
  fn_buffer_append(out, (fn_span){text, strlen(text)});
  /* Bare digits would read back as an integer, which beyond 2^53 may be another number. */
  if (value != 0 && !strpbrk(text, ".e")) fn_buffer_append(out, FN_SPAN(".0"));
}
