/* A database session on a thread of its own, driven from the loop. In libuv's pool, a locked database
 * would hold up files and DNS. It keeps the loop alive only while something is under way. */
#pragma once

#include <uv.h>

#include "sql/backend.h"

typedef struct fn_sql_worker fn_sql_worker;

/* Both are called from the loop. */
typedef struct {
  /* The session was opened, or a statement has run. Not called once the worker is stopping. */
  void (*on_result)(void *data, const fn_sql_result *result);
  /* The session is closed and the worker is gone. */
  void (*on_stopped)(void *data);
  void *data;
} fn_sql_listener;

/* Starts to open a session, and takes over `options`. Returns 0, or a negative code and takes nothing. */
int fn_sql_worker_start(fn_sql_worker **started, uv_loop_t *loop, const fn_sql_backend *backend,
                        fn_sql_values *options, fn_sql_listener listener);

/* Starts a statement, and takes over `parameters`. Returns 0; or -EBUSY, -ENOTCONN or -ENOMEM and takes
 * nothing. */
int fn_sql_worker_execute(fn_sql_worker *worker, const char *sql, fn_sql_values *parameters);

/* Cuts off a statement that waits for the network, and closes the session. Call it once. */
void fn_sql_worker_stop(fn_sql_worker *worker);
