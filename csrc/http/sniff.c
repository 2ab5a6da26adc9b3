#include "http/sniff.h"

#include <string.h>

#include "http/headers.h"

static const char TEXT[] = "text/plain; charset=utf-8";

/* In a pattern, '?' stands for any byte. */
#define SIGNATURE(pattern, type) \
  { {pattern, sizeof(pattern) - 1}, type }

static const struct {
  fn_span pattern;
  const char *type;
} SIGNATURES[] = {
    SIGNATURE("%PDF-", "application/pdf"),
    SIGNATURE("%!PS-Adobe-", "application/postscript"),
    SIGNATURE("\xFE\xFF", "text/plain; charset=utf-16be"),
    SIGNATURE("\xFF\xFE", "text/plain; charset=utf-16le"),
    SIGNATURE("\xEF\xBB\xBF", TEXT),
    SIGNATURE("\0\0\1\0", "image/x-icon"),
    SIGNATURE("\0\0\2\0", "image/x-icon"),
    SIGNATURE("BM", "image/bmp"),
    SIGNATURE("GIF87a", "image/gif"),
    SIGNATURE("GIF89a", "image/gif"),
    SIGNATURE("RIFF????WEBPVP", "image/webp"),
    SIGNATURE("RIFF????WAVE", "audio/wave"),
    SIGNATURE("RIFF????AVI ", "video/avi"),
    SIGNATURE("\x89PNG\r\n\x1A\n", "image/png"),
    SIGNATURE("\xFF\xD8\xFF", "image/jpeg"),
    SIGNATURE("ID3", "audio/mpeg"),
    SIGNATURE("OggS\0", "application/ogg"),
    SIGNATURE("\0\0??ftypmp4", "video/mp4"),
    SIGNATURE("\x1A\x45\xDF\xA3", "video/webm"),
    SIGNATURE("wOFF", "font/woff"),
    SIGNATURE("wOF2", "font/woff2"),
    SIGNATURE("\x1F\x8B\x08", "application/x-gzip"),
    SIGNATURE("PK\3\4", "application/zip"),
    SIGNATURE("\0asm", "application/wasm"),
};

static bool matches(fn_span bytes, fn_span pattern) {
  if (bytes.size < pattern.size) return false;
  for (size_t i = 0; i < pattern.size; i++)
    if (pattern.data[i] != bytes.data[i] && pattern.data[i] != '?') return false;
  return true;
}

static const char *markup_type(fn_span text) {
  static const char *const TAGS[] = {
      "!doctype html", "html",  "head", "script", "iframe", "h1", "div", "font", "table", "a",
      "style",         "title", "b",    "body",   "br",     "p",  "!--"};
  while (text.size > 0 && text.data[0] && strchr("\t\n\f\r ", text.data[0])) text = fn_span_from(text, 1);
  if (text.size == 0 || text.data[0] != '<') return NULL;
  if (text.size >= 5 && memcmp(text.data, "<?xml", 5) == 0) return "text/xml; charset=utf-8";
  for (size_t i = 0; i < sizeof TAGS / sizeof *TAGS; i++) {
    size_t size = strlen(TAGS[i]);
    if (text.size > size + 1 && fn_name_is((fn_span){text.data + 1, size}, (fn_span){TAGS[i], size}) &&
        (text.data[size + 1] == ' ' || text.data[size + 1] == '>'))
      return "text/html; charset=utf-8";
  }
  return NULL;
}

const char *fn_sniff(fn_span opening) {
  const char *type = markup_type(opening);
  if (type) return type;
  for (size_t i = 0; i < sizeof SIGNATURES / sizeof *SIGNATURES; i++)
    if (matches(opening, SIGNATURES[i].pattern)) return SIGNATURES[i].type;
  for (size_t i = 0; i < opening.size; i++) {
    unsigned char c = (unsigned char)opening.data[i];
    if (c < ' ' && !(c && strchr("\t\n\f\r\x1B", c))) return "application/octet-stream";
  }
  return TEXT;
}
