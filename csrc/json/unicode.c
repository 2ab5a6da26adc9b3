#include "json/unicode.h"

size_t fn_utf8_sequence(const char *at, const char *end) {
  const unsigned char *bytes = (const unsigned char *)at;
  unsigned lead = bytes[0];
  if (lead < 0xc2 || lead > 0xf4) return 0;
  size_t size = 2U + (lead >= 0xe0) + (lead >= 0xf0);
  if ((size_t)(end - at) < size) return 0;
  for (size_t i = 1; i < size; i++) {
    if ((bytes[i] & 0xc0) != 0x80) return 0;
  }
  bool overlong = (lead == 0xe0 && bytes[1] < 0xa0) || (lead == 0xf0 && bytes[1] < 0x90);
  bool no_character = (lead == 0xed && bytes[1] > 0x9f) || (lead == 0xf4 && bytes[1] > 0x8f);
  return overlong || no_character ? 0 : size;
}

void fn_utf8_append(fn_buffer *out, uint32_t code_point) {
  static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};
  int trailing = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);
  fn_buffer_append_byte(out, (char)(leads[trailing] | code_point >> (6 * trailing)));
  while (trailing-- > 0) fn_buffer_append_byte(out, (char)(0x80 | (code_point >> (6 * trailing) & 0x3f)));
}

const char *fn_json_skip_plain(const char *at, const char *end) {
  while (at < end) {
    unsigned char byte = (unsigned char)*at;
    if (byte < 0x20 || byte == '"' || byte == '\\') break;
    size_t size = byte < 0x80 ? 1 : fn_utf8_sequence(at, end);
    if (size == 0) break;
    at += size;
  }
  return at;
}
