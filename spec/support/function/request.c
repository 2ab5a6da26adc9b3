#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "function.h"

/* The next line without its end, which the caller frees; NULL at the end of the input. */
static char *read_line(FILE *in) {
  char *line = NULL;
  size_t capacity = 0;
  if (getline(&line, &capacity, in) < 0) {
    free(line);
    return NULL;
  }
  line[strcspn(line, "\r\n")] = '\0';
  return line;
}

static bool skip_line(FILE *in) {
  char *line = read_line(in);
  bool found = line != NULL;
  free(line);
  return found;
}

bool request_read_head(request *call, FILE *in) {
  call->line = read_line(in);
  for (;;) {
    char *line = read_line(in);
    if (!line) return false;
    if (!*line) {
      free(line);
      return true;
    }
    require(call->header_count < MAX_HEADERS, "too many headers");
    call->headers[call->header_count++] = line;
  }
}

const char *request_header(const request *call, const char *name) {
  size_t length = strlen(name);
  for (size_t i = 0; i < call->header_count; i++) {
    const char *line = call->headers[i];
    if (strncasecmp(line, name, length) != 0 || line[length] != ':') continue;
    const char *value = line + length + 1;
    return value + strspn(value, " ");
  }
  return NULL;
}

static bool read_bytes(request *call, FILE *in, size_t count, FILE *copy) {
  static unsigned char piece[PIECE_SIZE];
  while (count > 0) {
    size_t size = fread(piece, 1, count < sizeof piece ? count : sizeof piece, in);
    if (size == 0) return false;
    for (size_t i = 0; i < size; i++) call->body_sum += piece[i];
    if (copy) fwrite(piece, 1, size, copy);
    call->body_size += size;
    count -= size;
  }
  return true;
}

static bool read_chunks(request *call, FILE *in, FILE *copy) {
  for (;;) {
    char *line = read_line(in);
    if (!line) return false;
    size_t size = strtoull(line, NULL, 16);
    free(line);
    if (!read_bytes(call, in, size, copy) || !skip_line(in)) return false;
    if (size == 0) return true;
  }
}

bool request_read_body(request *call, FILE *in, bool keep) {
  size_t copied = 0;
  FILE *copy = keep ? open_memstream(&call->body, &copied) : NULL;
  const char *length = request_header(call, "Content-Length");
  bool whole = request_header(call, "Transfer-Encoding")
                   ? read_chunks(call, in, copy)
                   : read_bytes(call, in, length ? strtoull(length, NULL, 10) : 0, copy);
  if (copy) fclose(copy);
  return whole;
}

void request_clear(request *call) {
  while (call->header_count > 0) free(call->headers[--call->header_count]);
  free(call->line);
  free(call->body);
  *call = (request){0};
}
