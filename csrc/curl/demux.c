#include "curl/demux.h"

#include <errno.h>

/* Stream 0 is echoed input, and 3 is the engine's own complaints. */
enum { STREAM_STDOUT = 1, STREAM_LAST = 3 };

int fn_demux_next(fn_demux *demux, const char **at, const char *end, fn_demux_piece *piece) {
  const uint8_t *header = demux->header;
  while (demux->left == 0) {
    while (demux->header_size < FN_DEMUX_HEADER) {
      if (*at == end) return 0;
      demux->header[demux->header_size++] = (uint8_t) * *at;
      ++*at;
    }
    if (header[0] > STREAM_LAST || header[1] || header[2] || header[3]) return -EPROTO;
    demux->left =
        (uint32_t)header[4] << 24 | (uint32_t)header[5] << 16 | (uint32_t)header[6] << 8 | header[7];
    demux->header_size = 0;
  }
  size_t size = (size_t)(end - *at);
  if (size == 0) return 0;
  if (size > demux->left) size = demux->left;
  *piece = (fn_demux_piece){header[0] <= STREAM_STDOUT ? FN_STDOUT : FN_STDERR, *at, size};
  demux->left -= (uint32_t)size;
  *at += size;
  return 1;
}
