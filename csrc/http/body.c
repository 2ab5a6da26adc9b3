#include "http/body.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A file for less than ALWAYS_IN_MEMORY would cost more than it saves. */
enum { MEMORY_PER_BODY = 512 * 1024, ALWAYS_IN_MEMORY = 4096, OPENING = 512 };

/* The bytes are the file's, then the tail's. */
struct fn_body {
  fn_body_budget *budget;
  unsigned references;
  int fd, error;
  bool busy;
  uint64_t file_size;
  fn_buffer tail;
  fn_buffer opening; /* a copy, once there is a file */
  void (*on_settled)(void *owner);
  void *owner;
};

typedef struct {
  uv_work_t work;
  fn_body *body;
  fn_buffer bytes;
  uint64_t offset;
  int status;
} file_write;

struct fn_body_read {
  uv_work_t work;
  fn_body *body;
  uint64_t offset;
  size_t size;
  char *bytes;
  int status;
  void (*done)(void *owner, int status, fn_span bytes);
  void *owner;
};

fn_body *fn_body_new(fn_body_budget *budget) {
  fn_body *body = malloc(sizeof *body);
  if (body) *body = (fn_body){.budget = budget, .references = 1, .fd = -1};
  return body;
}

static void append_in_memory(fn_body *body, fn_span bytes) {
  fn_buffer_append(&body->tail, bytes);
  if (body->tail.failed)
    body->error = UV_ENOMEM;
  else
    body->budget->memory_used += bytes.size;
}

fn_body *fn_body_copy(fn_body_budget *budget, fn_span bytes) {
  fn_body *body = fn_body_new(budget);
  if (body) append_in_memory(body, bytes);
  if (!fn_body_error(body)) return body;
  fn_body_release(body);
  return NULL;
}

bool fn_body_could_fit(const fn_body_budget *budget, uint64_t size) {
  return size <= MEMORY_PER_BODY || size - MEMORY_PER_BODY <= budget->disk_limit;
}

fn_body *fn_body_retain(fn_body *body) {
  if (body) body->references++;
  return body;
}

static void on_file_closed(uv_fs_t *request) {
  uv_fs_req_cleanup(request);
  free(request);
}

/* Closing frees the file's blocks, which takes long for a large one. */
static void close_file(uv_loop_t *loop, int fd) {
  uv_fs_t *request = malloc(sizeof *request);
  if (request && uv_fs_close(loop, request, fd, on_file_closed) == 0) return;
  free(request);
  close(fd);
}

void fn_body_release(fn_body *body) {
  if (!body || --body->references > 0) return;
  body->budget->memory_used -= body->tail.size;
  body->budget->disk_used -= body->file_size;
  if (body->fd >= 0) close_file(body->budget->loop, body->fd);
  fn_buffer_free(&body->tail);
  fn_buffer_free(&body->opening);
  free(body);
}

static int open_unlinked(const char *folder) {
  int fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
  if (fd >= 0 || errno != EOPNOTSUPP) return fd;
  char path[PATH_MAX + 32];
  (void)snprintf(path, sizeof path, "%s/fnserver-body-XXXXXX", folder);
  fd = mkostemp(path, O_CLOEXEC);
  if (fd >= 0) unlink(path);
  return fd;
}

static void write_in_worker(uv_work_t *work) {
  file_write *job = (file_write *)work;
  fn_body *body = job->body;
  if (body->fd < 0) body->fd = open_unlinked(body->budget->folder);
  if (body->fd < 0) job->status = -errno;
  for (size_t done = 0; job->status == 0 && done < job->bytes.size;) {
    ssize_t written =
        pwrite(body->fd, job->bytes.data + done, job->bytes.size - done, (off_t)(job->offset + done));
    if (written >= 0)
      done += (size_t)written;
    else if (errno != EINTR)
      job->status = errno == EDQUOT || errno == EFBIG ? UV_ENOSPC : -errno;
  }
}

static void on_file_written(uv_work_t *work, int status) {
  file_write *job = (file_write *)work;
  fn_body *body = job->body;
  if (!body->error) body->error = status < 0 ? status : job->status;
  body->budget->memory_used -= job->bytes.size;
  fn_buffer_free(&job->bytes);
  free(job);
  body->busy = false;
  if (body->on_settled) body->on_settled(body->owner);
  fn_body_release(body);
}

static int spill(fn_body *body) {
  fn_body_budget *budget = body->budget;
  if (budget->disk_used + body->tail.size > budget->disk_limit) return UV_ENOSPC;
  if (body->file_size == 0) fn_buffer_append(&body->opening, fn_body_opening(body));
  file_write *job = malloc(sizeof *job);
  if (!job) return UV_ENOMEM;
  *job = (file_write){.body = fn_body_retain(body), .bytes = body->tail, .offset = body->file_size};
  budget->disk_used += body->tail.size;
  body->file_size += body->tail.size;
  body->tail = (fn_buffer){0};
  body->busy = true;
  return uv_queue_work(budget->loop, &job->work, write_in_worker, on_file_written);
}

void fn_body_append(fn_body *body, fn_span bytes) {
  if (!body->error) append_in_memory(body, bytes);
  if (body->error || body->busy) return;
  bool crowded = body->budget->memory_used > body->budget->memory_limit;
  if (body->tail.size > (crowded ? ALWAYS_IN_MEMORY : MEMORY_PER_BODY)) body->error = spill(body);
}

bool fn_body_busy(const fn_body *body) { return body && body->busy; }

void fn_body_watch(fn_body *body, void (*on_settled)(void *owner), void *owner) {
  body->on_settled = on_settled;
  body->owner = owner;
}

int fn_body_error(const fn_body *body) { return body ? body->error : 0; }

uint64_t fn_body_size(const fn_body *body) { return body ? body->file_size + body->tail.size : 0; }

fn_span fn_body_opening(const fn_body *body) {
  if (!body) return FN_SPAN("");
  fn_span bytes = fn_buffer_span(body->file_size > 0 ? &body->opening : &body->tail);
  return (fn_span){bytes.data, fn_min(bytes.size, OPENING)};
}

bool fn_body_in_memory(const fn_body *body, uint64_t offset, fn_span *bytes) {
  if (body && offset < body->file_size) return false;
  *bytes = body ? fn_span_from(fn_buffer_span(&body->tail), offset - body->file_size) : FN_SPAN("");
  return true;
}

static void read_in_worker(uv_work_t *work) {
  fn_body_read *job = (fn_body_read *)work;
  job->bytes = malloc(job->size + 1);
  if (!job->bytes) job->status = UV_ENOMEM;
  for (size_t done = 0; job->status == 0 && done < job->size;) {
    fn_span tail;
    if (fn_body_in_memory(job->body, job->offset + done, &tail)) {
      memcpy(job->bytes + done, tail.data, job->size - done);
      return;
    }
    ssize_t got = pread(job->body->fd, job->bytes + done, job->size - done, (off_t)(job->offset + done));
    if (got > 0)
      done += (size_t)got;
    else if (got == 0 || errno != EINTR)
      job->status = got == 0 ? UV_EIO : -errno;
  }
}

static void on_file_read(uv_work_t *work, int status) {
  fn_body_read *job = (fn_body_read *)work;
  if (job->done) job->done(job->owner, status < 0 ? status : job->status, (fn_span){job->bytes, job->size});
  fn_body_release(job->body);
  free(job->bytes);
  free(job);
}

fn_body_read *fn_body_start_read(fn_body *body, uint64_t offset, size_t size,
                                 void (*done)(void *owner, int status, fn_span bytes), void *owner) {
  fn_body_read *job = malloc(sizeof *job);
  if (!job) return NULL;
  *job = (fn_body_read){
      .body = fn_body_retain(body), .offset = offset, .size = size, .done = done, .owner = owner};
  uv_queue_work(body->budget->loop, &job->work, read_in_worker, on_file_read);
  return job;
}

void fn_body_abandon_read(fn_body_read *read) {
  if (read) read->done = NULL;
}
