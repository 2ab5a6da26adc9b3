/* Preloaded, it makes each HTTP/2 client connection start with only three stream ids left. */
#include <dlfcn.h>
#include <nghttp2/nghttp2.h>

int nghttp2_session_client_new2(nghttp2_session **session, const nghttp2_session_callbacks *callbacks,
                                void *user_data, const nghttp2_option *option) {
  __typeof__(nghttp2_session_client_new2) *original = dlsym(RTLD_NEXT, __func__);
  int status = original(session, callbacks, user_data, option);
  return status != 0 ? status : nghttp2_session_set_next_stream_id(*session, INT32_MAX - 4);
}
