#include "uds/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>
#include <uv.h>

static const char LISTENER[] = "lsnr.sock";

static int open_socket_file(int folder, const char *name) {
  int fd = openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
  if (fd < 0) return -errno;
  struct stat status;
  if (fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode)) return fd;
  close(fd);
  return UV_ENOTSOCK;
}

static int resolve(int folder) {
  char target[NAME_MAX + 8];
  ssize_t size = readlinkat(folder, LISTENER, target, sizeof target - 1);
  if (size < 0) return errno == EINVAL ? open_socket_file(folder, LISTENER) : -errno;
  target[size] = '\0';
  const char *name = strncmp(target, "./", 2) == 0 ? target + 2 : target;
  return strchr(name, '/') ? UV_ENOTSOCK : open_socket_file(folder, name);
}

/* Returns an O_PATH descriptor, which stays on the socket whatever is renamed afterwards. */
static int pin(const char *folder_path) {
  int folder = open(folder_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return -errno;
  int pinned = resolve(folder);
  close(folder);
  return pinned;
}

int fn_uds_check(const char *folder) {
  int pinned = pin(folder);
  return pinned < 0 ? pinned : close(pinned);
}

int fn_uds_dial(const char *folder) {
  int pinned = pin(folder);
  if (pinned < 0) return pinned;
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  (void)snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d", pinned);
  int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  int result = fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0 ? fd : -errno;
  if (result < 0 && fd >= 0) close(fd);
  close(pinned);
  return result;
}
