#include "cgroup/writer.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct {
  fn_cgroup_job *first, *last;
} job_queue;

struct fn_cgroup_writer {
  uv_async_t wake_loop;
  size_t unfinished; /* the loop's own */
  uv_thread_t thread;
  pthread_mutex_t lock; /* guards what follows */
  pthread_cond_t wake_thread;
  job_queue waiting, finished;
};

static void push(job_queue *queue, fn_cgroup_job *job) {
  job->next = NULL;
  *(queue->first ? &queue->last->next : &queue->first) = job;
  queue->last = job;
}

static fn_cgroup_job *pop(job_queue *queue) {
  fn_cgroup_job *job = queue->first;
  if (job) queue->first = job->next;
  return job;
}

static fn_cgroup_job *await_job(fn_cgroup_writer *writer) {
  pthread_mutex_lock(&writer->lock);
  while (!writer->waiting.first) pthread_cond_wait(&writer->wake_thread, &writer->lock);
  fn_cgroup_job *job = pop(&writer->waiting);
  pthread_mutex_unlock(&writer->lock);
  return job;
}

static void run_jobs(void *data) {
  fn_cgroup_writer *writer = data;
  for (;;) {
    fn_cgroup_job *job = await_job(writer);
    job->result = job->run(job->group);
    pthread_mutex_lock(&writer->lock);
    push(&writer->finished, job);
    pthread_mutex_unlock(&writer->lock);
    uv_async_send(&writer->wake_loop);
  }
}

static void on_finished(uv_async_t *handle) {
  fn_cgroup_writer *writer = handle->data;
  pthread_mutex_lock(&writer->lock);
  job_queue finished = writer->finished;
  writer->finished.first = NULL;
  pthread_mutex_unlock(&writer->lock);
  for (fn_cgroup_job *job; (job = pop(&finished));) {
    if (--writer->unfinished == 0) uv_unref((uv_handle_t *)handle);
    job->done(job);
  }
}

static void on_closed(uv_handle_t *handle) { free(handle->data); }

int fn_cgroup_writer_start(uv_loop_t *loop, fn_cgroup_writer **started) {
  fn_cgroup_writer *writer = malloc(sizeof *writer);
  if (!writer) return UV_ENOMEM;
  *writer = (fn_cgroup_writer){
      .wake_loop.data = writer, .lock = PTHREAD_MUTEX_INITIALIZER, .wake_thread = PTHREAD_COND_INITIALIZER};
  int result = uv_async_init(loop, &writer->wake_loop, on_finished);
  if (result < 0) {
    free(writer);
    return result;
  }
  uv_unref((uv_handle_t *)&writer->wake_loop);
  result = uv_thread_create(&writer->thread, run_jobs, writer);
  if (result < 0) {
    uv_close((uv_handle_t *)&writer->wake_loop, on_closed);
    return result;
  }
  *started = writer;
  return 0;
}

void fn_cgroup_writer_submit(fn_cgroup_writer *writer, fn_cgroup_job *job) {
  writer->unfinished++;
  uv_ref((uv_handle_t *)&writer->wake_loop);
  pthread_mutex_lock(&writer->lock);
  push(&writer->waiting, job);
  pthread_mutex_unlock(&writer->lock);
  pthread_cond_signal(&writer->wake_thread);
}
