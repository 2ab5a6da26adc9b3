/* One container's cgroup, v1 or v2, through descriptors that stay open. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Any but `proc` may be NULL. */
typedef struct {
  const char *proc;    /* where procfs is mounted */
  const char *freezer; /* the group's folder in the hierarchy that freezes it */
  const char *cpu;     /* the file cpuacct.usage, or cpu.stat */
  const char *memory;  /* a file that holds the peak, or else the present use */
  bool freezer_v2;
} fn_cgroup_paths;

typedef struct {
  int proc, folder, control, cpu, memory; /* negative where absent or refused */
  bool freezer_v2;
  int frozen_processes; /* belongs to the thread that freezes and thaws */
  int64_t cpu_ns, peak; /* belong to the thread that samples; -1 until known */
} fn_cgroup;

/* Opens what it may. The group can be frozen if `control` is not negative. */
void fn_cgroup_open(fn_cgroup *group, const fn_cgroup_paths *paths);
void fn_cgroup_close(fn_cgroup *group);

/* Returns 0 if the group is now frozen, -EAGAIN if some process has yet to stop, or another -errno.
 * This and the next can block for milliseconds. */
int fn_cgroup_freeze(fn_cgroup *group);

/* Thaws. Returns 0, -ESRCH if the group is empty or one of its processes was killed, or another -errno. */
int fn_cgroup_thaw(fn_cgroup *group);

/* Updates `cpu_ns` and `peak`. They keep their last values once the group is gone. */
void fn_cgroup_sample(fn_cgroup *group);
