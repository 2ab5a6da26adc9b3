/* Any number of deadlines on one libuv timer, which does not keep the loop alive. */
#pragma once

#include <stdbool.h>
#include <uv.h>

typedef struct fn_alarm {
  void (*ring)(struct fn_alarm *alarm);
  size_t slot; /* its place in the heap; 0 while it is not set */
} fn_alarm;

void fn_alarms_open(uv_loop_t *loop);

/* Monotonic milliseconds. */
static inline double fn_now_ms(void) { return (double)uv_hrtime() / 1e6; }

/* Has an alarm that is not set ring from the loop in `ms`; never, if that is infinite. False if out of
 * memory. */
bool fn_alarm_set(fn_alarm *alarm, double ms);

/* Safe on an alarm that is not set. */
void fn_alarm_clear(fn_alarm *alarm);
