#include "net/listener.h"

#include <stdlib.h>

struct fn_listener {
  uv_tcp_t tcp;
  fn_listener *next;
};

static void on_connection(uv_stream_t *handle, int status) {
  fn_listeners *listeners = handle->data;
  fn_stream *stream = NULL;
  if (status == 0 && fn_stream_accept(handle, listeners->tls, &stream) == 0)
    listeners->on_stream(listeners->owner, stream);
}

static void on_closed(uv_handle_t *handle) { free(handle); }

static int listen_on(uv_tcp_t *tcp, const char *ip, int port) {
  struct sockaddr_storage storage;
  struct sockaddr *address = (struct sockaddr *)&storage;
  int length = sizeof storage, status = fn_address(ip, port, &storage);
  if (status == 0) status = uv_tcp_bind(tcp, address, address->sa_family == AF_INET6 ? UV_TCP_IPV6ONLY : 0);
  if (status == 0) status = uv_listen((uv_stream_t *)tcp, SOMAXCONN, on_connection);
  if (status == 0) status = uv_tcp_getsockname(tcp, address, &length);
  /* Both families keep the port in the same place. */
  return status < 0 ? status : ntohs(((struct sockaddr_in *)address)->sin_port);
}

int fn_listeners_add(fn_listeners *listeners, const char *ip, int port) {
  fn_listener *listener = malloc(sizeof *listener);
  if (!listener) return UV_ENOMEM;
  uv_tcp_init(listeners->loop, &listener->tcp);
  listener->tcp.data = listeners;
  int result = listen_on(&listener->tcp, ip, port);
  if (result < 0) {
    uv_close((uv_handle_t *)listener, on_closed);
    return result;
  }
  listener->next = listeners->first;
  listeners->first = listener;
  return result;
}

void fn_listeners_set_tls(fn_listeners *listeners, SSL_CTX *tls) {
  if (tls) SSL_CTX_up_ref(tls);
  SSL_CTX_free(listeners->tls);
  listeners->tls = tls;
}

void fn_listeners_close(fn_listeners *listeners) {
  for (; listeners->first; listeners->first = listeners->first->next)
    uv_close((uv_handle_t *)listeners->first, on_closed);
  fn_listeners_set_tls(listeners, NULL);
}
