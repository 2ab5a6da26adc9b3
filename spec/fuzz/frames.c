/* The two streams of length-prefixed frames: a container's output from the engine, and gRPC. */
#include "curl/demux.h"
#include "fuzz.h"
#include "grpc/framing.h"

void fuzz_engine_log(fn_span input, size_t step, fn_buffer *outcome) {
  fn_demux demux = {0};
  int status = 0;
  for (fn_span piece = {0}; fuzz_next_piece(&input, step, &piece);) {
    const char *at = piece.data, *end = piece.data + piece.size;
    bool broken = status < 0;
    for (fn_demux_piece found; (status = fn_demux_next(&demux, &at, end, &found)) == 1;) {
      CHECK(!broken && found.size > 0 && found.data >= piece.data && found.data + found.size == at);
      for (size_t i = 0; i < found.size; i++)
        fn_buffer_append(outcome, (fn_span){(char[]){(char)found.output, found.data[i]}, 2});
    }
    CHECK(status < 0 || (at == end && !broken));
  }
  fuzz_note(outcome, status);
}

static void collect(void *buffer, fn_span bytes) { fn_buffer_append(buffer, bytes); }

/* Any bytes come back from the data messages that carry them. */
static void check_round_trip(fn_span bytes) {
  fn_inbox inbox = {0};
  fn_buffer back = {0};
  fn_grpc_put_data(&inbox.bytes, bytes);
  fn_grpc_put_eof(&inbox.bytes);
  for (bool eof = false; !eof;) {
    fn_span message;
    CHECK(fn_inbox_next(&inbox, &message) == 1);
    CHECK(fn_grpc_open_data(message, collect, &back, &eof) == 1);
  }
  CHECK(fn_inbox_is_empty(&inbox) && fuzz_same(bytes, fn_buffer_span(&back)));
  fn_buffer_free(&back);
  fn_buffer_free(&inbox.bytes);
}

void fuzz_grpc_framing(fn_span input, size_t step, fn_buffer *outcome) {
  check_round_trip(input);
  fn_inbox inbox = {0};
  int status = 0;
  for (fn_span piece = {0}; fuzz_next_piece(&input, step, &piece);) {
    fn_inbox_add(&inbox, piece);
    for (fn_span message; (status = fn_inbox_next(&inbox, &message)) == 1;) {
      bool eof = false;
      fn_grpc_put_message(outcome, message);
      fuzz_note(outcome, fn_grpc_open_data(message, collect, outcome, &eof));
      fuzz_note(outcome, eof);
    }
  }
  fuzz_note(outcome, status);
  fuzz_note(outcome, fn_inbox_is_empty(&inbox));
  fn_buffer_free(&inbox.bytes);
}
