#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "function.h"

/* The socket's folder is the working directory, so that every path here is a bare name. */
static void enter_socket_folder(void) {
  const char *listener = getenv("FN_LISTENER");
  if (!listener) return;
  char folder[4096];
  snprintf(folder, sizeof folder, "%s", listener + strlen("unix:"));
  char *name = strrchr(folder, '/');
  if (name) *name = '\0';
  require(chdir(folder) == 0, folder);
}

static int start_listening(const steps *plan) {
  struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = "real.sock"};
  int listener = socket(AF_UNIX, SOCK_STREAM, 0);
  require(listener >= 0, "socket");
  require(bind(listener, (struct sockaddr *)&address, sizeof address) == 0, "bind");
  require(listen(listener, 1) == 0 && chmod(address.sun_path, 0666) == 0, "listen");
  if (steps_text(plan, "plain_file")) {
    require(mknod("lsnr.sock", S_IFREG | 0666, 0) == 0, "mknod");
  } else if (steps_text(plan, "no_link")) {
    require(rename(address.sun_path, "lsnr.sock") == 0, "rename");
  } else {
    const char *target = steps_text(plan, "link");
    require(symlink(target ? target : address.sun_path, "lsnr.sock") == 0, "symlink");
  }
  return listener;
}

/* Returns whether the connection stays open. */
static bool answer(request *call, steps *plan, FILE *in, FILE *out, history *past) {
  if (!request_read_head(call, in)) return false;
  past->calls++;
  steps_add(plan, getenv("TEST_STEPS"));
  steps_add(plan, request_header(call, "X-Steps"));
  steps_add(plan, request_header(call, "Fn-Http-H-X-Steps"));
  bool early = steps_text(plan, "early") != NULL;
  bool echo = !steps_text(plan, "report") && !steps_text(plan, "bytes") && !steps_text(plan, "body");
  if (!early && !request_read_body(call, in, echo)) return false;
  actions_run(plan);
  bool stays_open = reply_write(out, plan, call, past);
  if (fflush(out) != 0) return false;
  if (steps_text(plan, "exit_after")) _exit((int)steps_number(plan, "exit_after", 0));
  return stays_open && (!early || request_read_body(call, in, false));
}

static void serve(int connection, history *past) {
  static request call;
  static steps plan;
  FILE *in = fdopen(connection, "r"), *out = fdopen(dup(connection), "w");
  require(in && out, "fdopen");
  past->connections++;
  for (bool open = true; open;) {
    open = answer(&call, &plan, in, out, past);
    request_clear(&call);
    steps_clear(&plan);
  }
  fclose(in);
  fclose(out);
}

int main(int argc, char **argv) {
  static steps plan;
  history past = {0};
  signal(SIGPIPE, SIG_IGN);
  require(getrandom(&past.identity, sizeof past.identity, 0) > 0, "getrandom");
  enter_socket_folder();
  for (int i = 1; i < argc; i++) steps_add(&plan, argv[i]);
  steps_add(&plan, getenv("TEST_START"));
  actions_run(&plan);
  int listener = start_listening(&plan);
  for (;;) {
    int connection = accept(listener, NULL, NULL);
    require(connection >= 0, "accept");
    serve(connection, &past);
  }
}
