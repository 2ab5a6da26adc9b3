#include "cgroup/cgroup.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PROCESS_LIST_BYTES = 32768, STATUS_BYTES = 8192, COUNTER_BYTES = 128 };

static int open_path(const char *path, int flags) { return path ? open(path, flags | O_CLOEXEC) : -1; }

void fn_cgroup_open(fn_cgroup *group, const fn_cgroup_paths *paths) {
  *group = (fn_cgroup){.proc = open_path(paths->proc, O_PATH | O_DIRECTORY),
                       .folder = open_path(paths->freezer, O_PATH | O_DIRECTORY),
                       .control = -1,
                       .cpu = open_path(paths->cpu, O_RDONLY),
                       .memory = open_path(paths->memory, O_RDONLY),
                       .freezer_v2 = paths->freezer_v2,
                       .cpu_ns = -1,
                       .peak = -1};
  if (group->proc < 0 || group->folder < 0) return;
  group->control =
      openat(group->folder, group->freezer_v2 ? "cgroup.freeze" : "freezer.state", O_WRONLY | O_CLOEXEC);
}

void fn_cgroup_close(fn_cgroup *group) {
  int *descriptors[] = {&group->proc, &group->folder, &group->control, &group->cpu, &group->memory};
  for (size_t i = 0; i < sizeof descriptors / sizeof descriptors[0]; i++) {
    if (*descriptors[i] >= 0) close(*descriptors[i]);
    *descriptors[i] = -1;
  }
}

/* Reads the start of a file as a string. Returns 0 or -errno. */
static int read_text(int fd, char *text, size_t size) {
  ssize_t length = pread(fd, text, size - 1, 0);
  text[length < 0 ? 0 : length] = '\0';
  return length < 0 ? -errno : 0;
}

static int read_text_at(int folder, const char *name, char *text, size_t size) {
  text[0] = '\0';
  int fd = openat(folder, name, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return -errno;
  int result = read_text(fd, text, size);
  close(fd);
  return result;
}

static int write_state(const fn_cgroup *group, const char *state) {
  while (pwrite(group->control, state, strlen(state), 0) < 0) {
    if (errno != EINTR) return -errno;
  }
  return 0;
}

static bool means_gone(int result) { return result == -ENOENT || result == -ENODEV || result == -ESRCH; }

static bool mask_has_sigkill(const char *status, const char *field) {
  const char *line = strstr(status, field);
  return line && (strtoull(line + strlen(field), NULL, 16) >> (SIGKILL - 1) & 1);
}

static bool has_sigkill_pending(const fn_cgroup *group, long pid) {
  char name[32], status[STATUS_BYTES];
  (void)snprintf(name, sizeof name, "%ld/status", pid);
  if (read_text_at(group->proc, name, status, sizeof status) < 0) return false;
  return mask_has_sigkill(status, "\nSigPnd:") || mask_has_sigkill(status, "\nShdPnd:");
}

/* Returns the number of processes, or -errno: -ESRCH if `vet` is set and one has SIGKILL pending. The list
 * is opened afresh, since v1 caches it for each descriptor. */
static int count_processes(const fn_cgroup *group, bool vet) {
  char list[PROCESS_LIST_BYTES];
  int result = read_text_at(group->folder, "cgroup.procs", list, sizeof list);
  if (result < 0) return result;
  int count = 0;
  for (char *line = list, *end; (end = strchr(line, '\n')); line = end + 1) {
    if (vet && has_sigkill_pending(group, strtol(line, NULL, 10))) return -ESRCH;
    count++;
  }
  return count;
}

int fn_cgroup_freeze(fn_cgroup *group) {
  bool v2 = group->freezer_v2;
  char state[COUNTER_BYTES];
  int result = write_state(group, v2 ? "1" : "FROZEN");
  if (result < 0) return result;
  result = read_text_at(group->folder, v2 ? "cgroup.events" : "freezer.state", state, sizeof state);
  if (result < 0) return result;
  if (!strstr(state, v2 ? "frozen 1" : "FROZEN")) return -EAGAIN;
  group->frozen_processes = count_processes(group, false);
  return 0;
}

/* A frozen process that is killed dies at once on v2, which shortens the list, and only at the thaw on v1,
 * which leaves the signal pending. Both are looked for first, while the group still holds still. */
int fn_cgroup_thaw(fn_cgroup *group) {
  int processes = count_processes(group, !group->freezer_v2);
  bool lost =
      means_gone(processes) || processes == 0 || (processes > 0 && processes < group->frozen_processes);
  group->frozen_processes = 0;
  int result = write_state(group, group->freezer_v2 ? "0" : "THAWED");
  return lost || means_gone(result) ? -ESRCH : result;
}

void fn_cgroup_sample(fn_cgroup *group) {
  static const char V2_KEY[] = "usage_usec ";
  char text[COUNTER_BYTES];
  if (group->cpu >= 0 && read_text(group->cpu, text, sizeof text) == 0) {
    const char *key = strstr(text, V2_KEY);
    group->cpu_ns = key ? strtoll(key + strlen(V2_KEY), NULL, 10) * 1000 : strtoll(text, NULL, 10);
  }
  if (group->memory >= 0 && read_text(group->memory, text, sizeof text) == 0) {
    int64_t bytes = strtoll(text, NULL, 10);
    if (bytes > group->peak) group->peak = bytes;
  }
}
