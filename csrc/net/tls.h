/* TLS settings, and sessions that encrypt in memory. */
#pragma once

#include <openssl/ssl.h>
#include <stdbool.h>

typedef struct {
  bool server;
  const char *certificate_file, *key_file; /* a client may have none */
  const char *ca_file; /* a server then requires client certificates; a client without it trusts the system */
  const char *protocol; /* the one ALPN name, or NULL */
} fn_tls_options;

/* Returns a context to be freed with SSL_CTX_free; or NULL, with the file and the reason in `why`. */
SSL_CTX *fn_tls_context(const fn_tls_options *options, char *why, size_t why_size);

/* A session on memory BIOs. With `host`, a name or an address, it is a client's and verifies that host. */
SSL *fn_tls_session(SSL_CTX *context, const char *host);

/* Why the session's last operation failed. The text is static. */
const char *fn_tls_failure(const SSL *session);
