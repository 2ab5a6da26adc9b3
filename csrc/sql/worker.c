#include "sql/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

typedef enum { WORKING, ANSWERED, IDLE, ENDED } phase;

struct fn_sql_worker {
  uv_async_t wake_loop;
  pthread_t thread;
  const fn_sql_backend *backend;
  fn_sql_listener listener;

  pthread_mutex_t lock; /* guards the next three */
  phase phase;
  bool stopping;
  int socket; /* a duplicate, since the library may close its own at any time; or -1 */
  pthread_cond_t wake_thread;

  /* The thread's while WORKING, otherwise the loop's. */
  void *session;
  char *sql;
  fn_sql_values values; /* options, or parameters */
  fn_sql_result result;
};

/* Hands the result to the loop and waits for the next statement. Returns false when told to stop. */
static bool answer_and_wait(fn_sql_worker *worker) {
  free(worker->sql);
  worker->sql = NULL;
  fn_sql_values_free(&worker->values);
  pthread_mutex_lock(&worker->lock);
  worker->phase = ANSWERED;
  uv_async_send(&worker->wake_loop);
  while (worker->phase != WORKING && !worker->stopping)
    pthread_cond_wait(&worker->wake_thread, &worker->lock);
  bool go_on = !worker->stopping;
  pthread_mutex_unlock(&worker->lock);
  return go_on;
}

static void *work(void *data) {
  fn_sql_worker *worker = data;
  const fn_sql_backend *backend = worker->backend;
  worker->session = backend->open(&worker->values, &worker->result);
  if (worker->session && backend->socket) {
    pthread_mutex_lock(&worker->lock);
    worker->socket = fcntl(backend->socket(worker->session), F_DUPFD_CLOEXEC, 0);
    pthread_mutex_unlock(&worker->lock);
  }
  while (answer_and_wait(worker))
    backend->execute(worker->session, worker->sql, &worker->values, &worker->result);
  if (worker->session) backend->close(worker->session);
  pthread_mutex_lock(&worker->lock);
  worker->phase = ENDED;
  uv_async_send(&worker->wake_loop);
  pthread_mutex_unlock(&worker->lock);
  return NULL;
}

static void on_closed(uv_handle_t *handle) {
  fn_sql_worker *worker = handle->data;
  fn_sql_listener listener = worker->listener;
  if (worker->socket >= 0) close(worker->socket);
  free(worker->sql);
  fn_sql_values_free(&worker->values);
  fn_sql_values_free(&worker->result.cells);
  pthread_cond_destroy(&worker->wake_thread);
  pthread_mutex_destroy(&worker->lock);
  free(worker);
  if (listener.on_stopped) listener.on_stopped(listener.data);
}

static void on_wake(uv_async_t *handle) {
  fn_sql_worker *worker = handle->data;
  pthread_mutex_lock(&worker->lock);
  phase reached = worker->phase;
  if (reached == ANSWERED) worker->phase = IDLE;
  pthread_mutex_unlock(&worker->lock);

  if (reached == ENDED) {
    pthread_join(worker->thread, NULL);
    uv_close((uv_handle_t *)handle, on_closed);
  } else if (reached == ANSWERED && !worker->stopping) {
    fn_sql_result result = worker->result; /* moved out, since the listener may start the next statement */
    worker->result = (fn_sql_result){0};
    uv_unref((uv_handle_t *)handle);
    worker->listener.on_result(worker->listener.data, &result);
    fn_sql_values_free(&result.cells);
  }
}

/* Signals are the loop's; here they would only interrupt a library's system calls. */
static int start_thread(fn_sql_worker *worker) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int code = pthread_create(&worker->thread, NULL, work, worker);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return -code;
}

int fn_sql_worker_start(fn_sql_worker **started, uv_loop_t *loop, const fn_sql_backend *backend,
                        fn_sql_values *options, fn_sql_listener listener) {
  fn_sql_worker *worker = malloc(sizeof *worker);
  if (!worker) return -ENOMEM;
  *worker = (fn_sql_worker){.backend = backend,
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .phase = WORKING,
                            .socket = -1,
                            .wake_thread = PTHREAD_COND_INITIALIZER,
                            .values = *options};
  int code = uv_async_init(loop, &worker->wake_loop, on_wake);
  if (code < 0) {
    free(worker);
    return code;
  }
  worker->wake_loop.data = worker;
  code = start_thread(worker);
  if (code < 0) {
    worker->values = (fn_sql_values){0};
    uv_close((uv_handle_t *)&worker->wake_loop, on_closed);
    return code;
  }
  worker->listener = listener;
  *options = (fn_sql_values){0};
  *started = worker;
  return 0;
}

static int hand_over(fn_sql_worker *worker, const char *sql, fn_sql_values *parameters) {
  if (worker->phase != IDLE) return -EBUSY;
  if (!worker->session) return -ENOTCONN;
  worker->sql = strdup(sql);
  if (!worker->sql) return -ENOMEM;
  worker->values = *parameters;
  *parameters = (fn_sql_values){0};
  worker->phase = WORKING;
  uv_ref((uv_handle_t *)&worker->wake_loop);
  return 0;
}

int fn_sql_worker_execute(fn_sql_worker *worker, const char *sql, fn_sql_values *parameters) {
  pthread_mutex_lock(&worker->lock);
  int code = hand_over(worker, sql, parameters);
  pthread_mutex_unlock(&worker->lock);
  pthread_cond_signal(&worker->wake_thread);
  return code;
}

void fn_sql_worker_stop(fn_sql_worker *worker) {
  uv_ref((uv_handle_t *)&worker->wake_loop);
  pthread_mutex_lock(&worker->lock);
  worker->stopping = true;
  if (worker->phase == WORKING && worker->socket >= 0) shutdown(worker->socket, SHUT_RDWR);
  pthread_mutex_unlock(&worker->lock);
  pthread_cond_signal(&worker->wake_thread);
}
