/* A function with no FDK. It speaks HTTP on the Unix socket that FN_LISTENER names, a call per connection,
   and greets whoever the request's body names. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

static void fail(const char *what) {
  perror(what);
  exit(1);
}

/* The server calls as soon as the path exists, so the socket gets its name only once it listens. */
static int listen_at(const char *path) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  snprintf(address.sun_path, sizeof address.sun_path, "%s.new", path);
  int listener = socket(AF_UNIX, SOCK_STREAM, 0);
  if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) != 0) fail(path);
  if (listen(listener, 1) != 0 || chmod(address.sun_path, 0666) != 0) fail(path);
  if (rename(address.sun_path, path) != 0) fail(path);
  return listener;
}

/* Reads the request's head, and returns the length of its body. */
static long read_head(FILE *request) {
  static const char header[] = "Content-Length:";
  char line[8192];
  long length = 0;
  while (fgets(line, sizeof line, request) && strcmp(line, "\r\n") != 0) {
    if (strncasecmp(line, header, strlen(header)) == 0) length = strtol(line + strlen(header), NULL, 10);
  }
  return length;
}

static void answer(int connection) {
  FILE *request = fdopen(connection, "r");
  if (!request) fail("fdopen");
  char name[100] = "";
  size_t used = 0;
  for (long left = read_head(request); left > 0; left--) {
    int byte = fgetc(request);
    if (byte == EOF) break;
    if (byte >= ' ' && used < sizeof name - 1) name[used++] = (char)byte;
  }

  char greeting[128];
  int length = snprintf(greeting, sizeof greeting, "Hello, %s!\n", used > 0 ? name : "world");
  dprintf(connection,
          "HTTP/1.1 200 OK\r\n"
          "Content-Type: text/plain; charset=utf-8\r\n"
          "Content-Length: %d\r\n"
          "Connection: close\r\n"
          "\r\n%s",
          length, greeting);
  fclose(request);
}

int main(void) {
  static const char scheme[] = "unix:";
  const char *address = getenv("FN_LISTENER");
  if (!address || strncmp(address, scheme, strlen(scheme)) != 0) {
    fputs("FN_LISTENER must be unix:PATH\n", stderr);
    return 1;
  }
  signal(SIGPIPE, SIG_IGN);
  int listener = listen_at(address + strlen(scheme));
  for (;;) {
    int connection = accept(listener, NULL, NULL);
    if (connection < 0) fail("accept");
    answer(connection);
  }
}
