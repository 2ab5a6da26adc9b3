#include "net/tls.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <string.h>

/* ALPN lists: a length, then the name. */
static const unsigned char H2[] = "\x02h2", HTTP1[] = "\x08http/1.1";

static const char *last_error(void) {
  unsigned long code = ERR_get_error();
  ERR_clear_error();
  const char *reason =
      ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
  return reason ? reason : "TLS failed";
}

static int choose_protocol(SSL *session, const unsigned char **chosen, unsigned char *chosen_size,
                           const unsigned char *offered, unsigned offered_size, void *data) {
  (void)session;
  const unsigned char *ours = data;
  int found =
      SSL_select_next_proto((unsigned char **)chosen, chosen_size, ours, ours[0] + 1U, offered, offered_size);
  return found == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

/* OpenSSL would otherwise ask on the terminal. */
static int no_passphrase(char *buffer, int size, int writing, void *data) {
  (void)writing, (void)data;
  if (size > 0) buffer[0] = '\0';
  return 0;
}

/* Returns the file that could not be used, or NULL. */
static const char *load_files(SSL_CTX *context, const fn_tls_options *options) {
  if (options->certificate_file) {
    if (SSL_CTX_use_certificate_chain_file(context, options->certificate_file) != 1)
      return options->certificate_file;
    const char *key_file = options->key_file ? options->key_file : options->certificate_file;
    if (SSL_CTX_use_PrivateKey_file(context, key_file, SSL_FILETYPE_PEM) != 1 ||
        SSL_CTX_check_private_key(context) != 1)
      return key_file;
  }
  if (options->ca_file)
    return SSL_CTX_load_verify_locations(context, options->ca_file, NULL) == 1 ? NULL : options->ca_file;
  return options->server || SSL_CTX_set_default_verify_paths(context) == 1 ? NULL
                                                                           : "the system's certificates";
}

SSL_CTX *fn_tls_context(const fn_tls_options *options, char *why, size_t why_size) {
  SSL_CTX *context = SSL_CTX_new(options->server ? TLS_server_method() : TLS_client_method());
  if (context) SSL_CTX_set_default_passwd_cb(context, no_passphrase);
  const char *unusable = context ? load_files(context, options) : "OpenSSL";
  if (unusable) {
    (void)snprintf(why, why_size, "%s: %s", unusable, last_error());
    SSL_CTX_free(context);
    return NULL;
  }
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
  SSL_CTX_set_session_id_context(context, (const unsigned char *)"fn", 2);
  if (!options->server || options->ca_file)
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
  if (options->protocol) {
    const unsigned char *list = strcmp(options->protocol, "h2") == 0 ? H2 : HTTP1;
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, (void *)list);
    SSL_CTX_set_alpn_protos(context, list, list[0] + 1U);
  }
  return context;
}

static bool expect_host(SSL *session, const char *host) {
  if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session), host) == 1) return true;
  return SSL_set1_host(session, host) == 1 && SSL_set_tlsext_host_name(session, host) == 1;
}

SSL *fn_tls_session(SSL_CTX *context, const char *host) {
  SSL *session = SSL_new(context);
  if (!session) return NULL;
  SSL_set_bio(session, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  if (!SSL_get_rbio(session) || !SSL_get_wbio(session) || (host && !expect_host(session, host))) {
    SSL_free(session);
    return NULL;
  }
  if (host)
    SSL_set_connect_state(session);
  else
    SSL_set_accept_state(session);
  return session;
}

const char *fn_tls_failure(const SSL *session) {
  const char *reason = last_error();
  long verdict = SSL_get_verify_result(session);
  return verdict == X509_V_OK ? reason : X509_verify_cert_error_string(verdict);
}
