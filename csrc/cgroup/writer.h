/* The thread that freezes and thaws, in order of submission. In libuv's pool, a thaw would wait behind SQL
 * and DNS. Every function here is called from the loop. */
#pragma once

#include <uv.h>

#include "cgroup/cgroup.h"

typedef struct fn_cgroup_writer fn_cgroup_writer;

/* The caller's memory, in use until `done` is called. */
typedef struct fn_cgroup_job {
  fn_cgroup *group;
  int (*run)(fn_cgroup *group);            /* on the thread */
  void (*done)(struct fn_cgroup_job *job); /* on the loop */
  int result;
  struct fn_cgroup_job *next;
} fn_cgroup_job;

/* Returns 0 or a libuv error. The writer lasts as long as the process, and keeps the loop alive only while it
 * has jobs. */
int fn_cgroup_writer_start(uv_loop_t *loop, fn_cgroup_writer **started);

void fn_cgroup_writer_submit(fn_cgroup_writer *writer, fn_cgroup_job *job);
