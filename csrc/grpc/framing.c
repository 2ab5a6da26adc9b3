#include "grpc/framing.h"

#include <arpa/inet.h>
#include <errno.h>
#include <string.h>

#include "runner.pb-c.h"

/* A prefix is a flag for compression, then the size. DATA_TAG begins field 2 of either side's message. */
enum { PREFIX_SIZE = 5, DATA_TAG = 2 << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED };

void fn_inbox_add(fn_inbox *inbox, fn_span bytes) {
  if (inbox->start > 0) {
    inbox->bytes.size -= inbox->start;
    memmove(inbox->bytes.data, inbox->bytes.data + inbox->start, inbox->bytes.size);
    inbox->start = 0;
  }
  fn_buffer_append(&inbox->bytes, bytes);
}

int fn_inbox_next(fn_inbox *inbox, fn_span *message) {
  if (inbox->bytes.failed) return -ENOMEM;
  fn_span rest = fn_span_from(fn_buffer_span(&inbox->bytes), inbox->start);
  if (rest.size < PREFIX_SIZE) return 0;
  if (rest.data[0] != 0) return -ENOTSUP;
  uint32_t size;
  memcpy(&size, rest.data + 1, sizeof size);
  size = ntohl(size);
  if (size > FN_GRPC_MAX_MESSAGE) return -EMSGSIZE;
  if (size > rest.size - PREFIX_SIZE) return 0;
  *message = (fn_span){rest.data + PREFIX_SIZE, size};
  inbox->start += PREFIX_SIZE + (size_t)size;
  return 1;
}

static void put_prefix(fn_buffer *out, size_t size) {
  char prefix[PREFIX_SIZE] = {0};
  uint32_t ordered = htonl((uint32_t)size);
  memcpy(prefix + 1, &ordered, sizeof ordered);
  fn_buffer_append(out, (fn_span){prefix, sizeof prefix});
}

void fn_grpc_put_message(fn_buffer *out, fn_span message) {
  put_prefix(out, message.size);
  fn_buffer_append(out, message);
}

typedef struct {
  ProtobufCBuffer base;
  fn_buffer *out;
} appender;

static void append(ProtobufCBuffer *buffer, size_t size, const uint8_t *bytes) {
  fn_buffer_append(((appender *)buffer)->out, (fn_span){(const char *)bytes, size});
}

static void put_frame(fn_buffer *out, fn_span bytes, bool eof) {
  DataFrame frame = DATA_FRAME__INIT;
  frame.data = (ProtobufCBinaryData){bytes.size, (uint8_t *)bytes.data};
  frame.eof = eof;
  DataMsg message = DATA_MSG__INIT;
  message.data = &frame;
  put_prefix(out, data_msg__get_packed_size(&message));
  data_msg__pack_to_buffer(&message, &(appender){{append}, out}.base);
}

void fn_grpc_put_data(fn_buffer *out, fn_span bytes) {
  for (size_t done = 0; done < bytes.size; done += FN_GRPC_MAX_DATA)
    put_frame(out, (fn_span){bytes.data + done, fn_min(bytes.size - done, FN_GRPC_MAX_DATA)}, false);
}

void fn_grpc_put_eof(fn_buffer *out) { put_frame(out, FN_SPAN(""), true); }

int fn_grpc_open_data(fn_span message, void (*sink)(void *owner, fn_span bytes), void *owner, bool *eof) {
  if (message.size == 0 || message.data[0] != DATA_TAG) return 0;
  DataMsg *opened = data_msg__unpack(NULL, message.size, (const uint8_t *)message.data);
  if (!opened) return -EPROTO;
  const DataFrame *frame = opened->data;
  if (frame->data.len > 0) sink(owner, (fn_span){(const char *)frame->data.data, frame->data.len});
  *eof = frame->eof;
  data_msg__free_unpacked(opened, NULL);
  return 1;
}
