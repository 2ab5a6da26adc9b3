#include <signal.h>
#include <uv.h>

#include "bind/runtime/state.h"

int main(int argc, char **argv) {
  (void)signal(SIGPIPE, SIG_IGN); /* a peer that has left is an error of the write */
  return fn_state_run(argc, uv_setup_args(argc, argv));
}
