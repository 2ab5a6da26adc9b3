#include <inttypes.h>
#include <unistd.h>

#include "function.h"

static void write_string(FILE *out, const char *text) {
  fputc('"', out);
  for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
    if (*at < ' ' || *at == '"' || *at == '\\') {
      fprintf(out, "\\u%04x", *at);
    } else {
      fputc(*at, out);
    }
  }
  fputc('"', out);
}

static void write_strings(FILE *out, char *const *texts, size_t count) {
  fputc('[', out);
  for (size_t i = 0; i < count; i++) {
    if (i > 0) fputc(',', out);
    write_string(out, texts[i]);
  }
  fputc(']', out);
}

void report_write(FILE *out, const request *call, const history *past) {
  size_t variables = 0;
  while (environ[variables]) variables++;
  fprintf(out, "{\"id\":\"%016" PRIx64 "\",\"calls\":%d,\"connections\":%d,\"uid\":%u,\"gid\":%u,",
          past->identity, past->calls, past->connections, getuid(), getgid());
  fprintf(out, "\"longest_pause_ms\":%" PRId64 ",\"body_size\":%zu,\"body_sum\":%" PRIu32 ",\"line\":",
          take_longest_pause_ms(), call->body_size, call->body_sum);
  write_string(out, call->line);
  fputs(",\"header_lines\":", out);
  write_strings(out, call->headers, call->header_count);
  fputs(",\"env_lines\":", out);
  write_strings(out, environ, variables);
  fputc('}', out);
}
