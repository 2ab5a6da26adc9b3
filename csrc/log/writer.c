#include "log/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uv.h>

/* After a write the thread rests this long, so that a busy server wakes it once for many lines. */
enum { REST_MS = 2 };

struct fn_log_writer {
  int fd;
  size_t capacity;
  pthread_t thread;
  char *batch;   /* the thread's own: the lines being written */
  bool mid_line; /* the thread's own: a failed write left half a line */

  uv_mutex_t lock; /* guards the rest */
  uv_cond_t work, drained;
  char *queue;
  size_t queued;
  uint64_t dropped;
  bool writing, failing, closing, abandoned;
};

static void destroy(fn_log_writer *writer) {
  uv_cond_destroy(&writer->work);
  uv_cond_destroy(&writer->drained);
  uv_mutex_destroy(&writer->lock);
  if (writer->fd >= 0) close(writer->fd);
  free(writer->batch);
  free(writer->queue);
  free(writer);
}

/* Returns how many bytes were written before a failure. */
static size_t write_all(int fd, const char *bytes, size_t size) {
  size_t done = 0;
  while (done < size) {
    ssize_t written = write(fd, bytes + done, size - done);
    if (written > 0)
      done += (size_t)written;
    else if (written < 0 && errno == EAGAIN)
      poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
    else if (written == 0 || errno != EINTR)
      break;
  }
  return done;
}

/* Returns how many lines were lost. */
static uint64_t write_batch(fn_log_writer *writer, size_t size) {
  if (writer->mid_line) writer->mid_line = write_all(writer->fd, "\n", 1) == 0;
  size_t done = writer->mid_line ? 0 : write_all(writer->fd, writer->batch, size);
  if (done > 0) writer->mid_line = writer->batch[done - 1] != '\n';
  uint64_t lost = 0;
  for (size_t i = done; i < size; i++) lost += writer->batch[i] == '\n';
  return lost;
}

/* Called with the lock held, which it releases while it writes and rests. */
static void drain_once(fn_log_writer *writer) {
  char *lines = writer->queue;
  size_t size = writer->queued;
  writer->queue = writer->batch;
  writer->batch = lines;
  writer->queued = 0;
  writer->writing = true;
  uv_mutex_unlock(&writer->lock);
  uint64_t lost = write_batch(writer, size);
  uv_sleep(REST_MS);
  uv_mutex_lock(&writer->lock);
  writer->writing = false;
  writer->failing = lost > 0;
  writer->dropped += lost;
  if (writer->queued == 0) uv_cond_signal(&writer->drained);
}

static void *drain(void *data) {
  fn_log_writer *writer = data;
  uv_mutex_lock(&writer->lock);
  while (!writer->closing) {
    if (writer->queued > 0)
      drain_once(writer);
    else
      uv_cond_wait(&writer->work, &writer->lock);
  }
  bool abandoned = writer->abandoned;
  uv_mutex_unlock(&writer->lock);
  if (abandoned) destroy(writer);
  return NULL;
}

/* The thread takes no signals; SIGXFSZ, for one, becomes an error of the write. */
static int start_thread(fn_log_writer *writer) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int code = pthread_create(&writer->thread, NULL, drain, writer);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return -code;
}

int fn_log_writer_open(fn_log_writer **out, int fd, size_t capacity) {
  fn_log_writer *writer = calloc(1, sizeof *writer);
  if (!writer) return -ENOMEM;
  /* On Linux these cannot fail. */
  (void)uv_mutex_init(&writer->lock);
  (void)uv_cond_init(&writer->work);
  (void)uv_cond_init(&writer->drained);
  writer->capacity = capacity;
  writer->queue = malloc(capacity);
  writer->batch = malloc(capacity);
  writer->fd = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  int code = writer->fd < 0 ? -errno : 0;
  if (code == 0) code = writer->queue && writer->batch ? start_thread(writer) : -ENOMEM;
  if (code < 0)
    destroy(writer);
  else
    *out = writer;
  return code;
}

fn_log_status fn_log_writer_add(fn_log_writer *writer, const char *line, size_t size) {
  uv_mutex_lock(&writer->lock);
  bool fits = size <= writer->capacity - writer->queued;
  if (fits) {
    memcpy(writer->queue + writer->queued, line, size);
    writer->queued += size;
    uv_cond_signal(&writer->work);
  } else {
    writer->dropped++;
  }
  fn_log_status status = {writer->dropped,
                          fits && !writer->failing && writer->queued <= writer->capacity / 2};
  uv_mutex_unlock(&writer->lock);
  return status;
}

static bool is_busy(const fn_log_writer *writer) { return writer->queued > 0 || writer->writing; }

bool fn_log_writer_flush(fn_log_writer *writer, unsigned timeout_ms) {
  uint64_t now = uv_hrtime(), deadline = now + (uint64_t)timeout_ms * 1000000;
  uv_mutex_lock(&writer->lock);
  for (; is_busy(writer) && now < deadline; now = uv_hrtime())
    (void)uv_cond_timedwait(&writer->drained, &writer->lock, deadline - now);
  bool empty = !is_busy(writer);
  uv_mutex_unlock(&writer->lock);
  return empty;
}

void fn_log_writer_close(fn_log_writer *writer) {
  pthread_t thread = writer->thread;
  uv_mutex_lock(&writer->lock);
  bool abandoned = writer->abandoned = writer->writing;
  writer->closing = true;
  uv_cond_signal(&writer->work);
  uv_mutex_unlock(&writer->lock);
  if (abandoned) {
    pthread_detach(thread); /* it frees the writer if its write ever ends */
    return;
  }
  pthread_join(thread, NULL);
  destroy(writer);
}
