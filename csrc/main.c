#include <signal.h>
#include <stdio.h>
#include <uv.h>

#include "bind/runtime/state.h"
#include "init/init.h"

/* libcurl links GnuTLS for protocols that we never use. GnuTLS looks for this, and then does not start
 * itself. */
int _gnutls_global_init_skip(void);              /* NOLINT: its name is given */
int _gnutls_global_init_skip(void) { return 1; } /* NOLINT */

int main(int argc, char **argv) {
  int status = fn_init_supervise();
  if (status < 0) {
    (void)fprintf(stderr, "fnserver: cannot fork: %s\n", uv_strerror(status));
    return 1;
  }
  (void)signal(SIGPIPE, SIG_IGN); /* a peer that has left is an error of the write */
  return fn_state_run(argc, uv_setup_args(argc, argv));
}
