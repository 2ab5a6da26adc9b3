#include "task/alarms.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
  double due;
  fn_alarm *alarm;
} entry;

static entry *heap; /* binary, from slot 1 on */
static size_t size, capacity;
static uv_timer_t timer;
static double armed_for = INFINITY;

static void put(entry moved, size_t slot) {
  heap[slot] = moved;
  moved.alarm->slot = slot;
}

/* Finds an entry's place, starting from the gap at `slot`. */
static void settle(entry moved, size_t slot) {
  for (; slot > 1 && heap[slot / 2].due > moved.due; slot /= 2) put(heap[slot / 2], slot);
  for (size_t child = slot * 2; child <= size; slot = child, child *= 2) {
    if (child < size && heap[child + 1].due < heap[child].due) child++;
    if (heap[child].due >= moved.due) break;
    put(heap[child], slot);
  }
  put(moved, slot);
}

/* The timer stays armed: waking in vain is cheaper than arming it for each call. */
void fn_alarm_clear(fn_alarm *alarm) {
  size_t slot = alarm->slot;
  if (slot == 0) return;
  alarm->slot = 0;
  entry last = heap[size--];
  if (last.alarm != alarm) settle(last, slot);
}

static void on_timer(uv_timer_t *handle);

static void arm(double due) {
  armed_for = due;
  uv_update_time(timer.loop);
  uv_timer_start(&timer, on_timer, (uint64_t)ceil(fmin(fmax(due - fn_now_ms(), 1), INT32_MAX)), 0);
}

static void on_timer(uv_timer_t *handle) {
  (void)handle;
  double began = fn_now_ms();
  while (size > 0 && heap[1].due <= began) {
    fn_alarm *alarm = heap[1].alarm;
    fn_alarm_clear(alarm);
    alarm->ring(alarm);
  }
  armed_for = INFINITY;
  if (size > 0) arm(heap[1].due);
}

static bool grow(void) {
  size_t wanted = capacity ? capacity * 2 : 64;
  entry *grown = realloc(heap, wanted * sizeof *grown);
  if (!grown) return false;
  heap = grown;
  capacity = wanted;
  return true;
}

bool fn_alarm_set(fn_alarm *alarm, double ms) {
  if (ms == INFINITY) return true;
  if (size + 1 >= capacity && !grow()) return false;
  double due = fn_now_ms() + (ms > 0 ? ms : 0);
  settle((entry){due, alarm}, ++size);
  if (due < armed_for) arm(due);
  return true;
}

void fn_alarms_open(uv_loop_t *loop) {
  uv_timer_init(loop, &timer);
  uv_unref((uv_handle_t *)&timer);
}
