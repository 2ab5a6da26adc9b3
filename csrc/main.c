#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <uv.h>

#include "bind/runtime/state.h"
#include "init/init.h"

/* libcurl links GnuTLS for protocols that we never use. GnuTLS looks for this, and then does not start
 * itself. */
int _gnutls_global_init_skip(void);              /* NOLINT: its name is given */
int _gnutls_global_init_skip(void) { return 1; } /* NOLINT */

enum { LARGE_BLOCK = 1280 * 1024 }; /* just above a body's buffers, which are used again and again */

/* Otherwise the next files opened would take those numbers: libuv aborts on closing one, and the log would be
 * written to another. */
static bool fill_standard_descriptors(void) {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
    if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd) return false;
  return true;
}

/* exit() joins the threads of libuv's pool, where a name's look-up may hang. */
static _Noreturn void leave(int status) {
#ifdef __SANITIZE_ADDRESS__
  exit(status); /* which looks for leaks */
#else
  (void)fflush(NULL);
  _exit(status);
#endif
}

int main(int argc, char **argv) {
  if (!fill_standard_descriptors()) {
    perror("fnserver: cannot open /dev/null");
    return 1;
  }
  int status = fn_init_supervise();
  if (status < 0) {
    (void)fprintf(stderr, "fnserver: cannot fork: %s\n", uv_strerror(status));
    return 1;
  }
  /* Left to itself, glibc raises these after one large block, and from then on keeps such blocks for good. */
  mallopt(M_MMAP_THRESHOLD, LARGE_BLOCK);
  mallopt(M_TRIM_THRESHOLD, 2 * LARGE_BLOCK);
  (void)signal(SIGPIPE, SIG_IGN); /* a peer that has left is an error of the write */
  leave(fn_state_run(argc, uv_setup_args(argc, argv)));
}
