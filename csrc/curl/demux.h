/* Splits a container's attach stream into its two outputs. No I/O, no allocation.
 *
 * A frame is one byte for the stream, three zero bytes, a big-endian length of four bytes, and the data. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { FN_DEMUX_HEADER = 8 };

/* All zeros at the start of a stream. */
typedef struct {
  uint8_t header[FN_DEMUX_HEADER];
  size_t header_size;
  uint32_t left; /* of the present frame's data */
} fn_demux;

typedef enum { FN_STDOUT, FN_STDERR } fn_output;

typedef struct {
  fn_output output;
  const char *data; /* points into the input */
  size_t size;
} fn_demux_piece;

/* Consumes input from *at, which may be cut anywhere. Returns 1 with a piece that is not empty, 0 once *at
 * has reached `end`, or -EPROTO, then and ever after, for a header that is none. */
int fn_demux_next(fn_demux *demux, const char **at, const char *end, fn_demux_piece *piece);
