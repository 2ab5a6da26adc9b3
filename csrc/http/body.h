/* A request's or a reply's body: memory while small, an unlinked file beyond that, under one budget.
 * It is written once, from start to end, and then read any number of times. Files are touched off the loop.
 */
#pragma once

#include <limits.h>
#include <uv.h>

#include "net/buffer.h"

typedef struct {
  uv_loop_t *loop;
  uint64_t memory_limit, disk_limit;
  uint64_t memory_used, disk_used;
  uint64_t heads_limit, heads_used; /* large heads, which message.c counts */
  char folder[PATH_MAX];
} fn_body_budget;

typedef struct fn_body fn_body;
typedef struct fn_body_read fn_body_read;

/* Each returns a body with one reference, or NULL. A copy stays in memory, whatever its size. */
fn_body *fn_body_new(fn_body_budget *budget);
fn_body *fn_body_copy(fn_body_budget *budget, fn_span bytes);

/* Could a body of that size be kept, if it were the only one? */
bool fn_body_could_fit(const fn_body_budget *budget, uint64_t size);

fn_body *fn_body_retain(fn_body *body);
/* Accepts NULL. */
void fn_body_release(fn_body *body);

/* A failure shows in fn_body_error. The writer must pause while fn_body_busy. */
void fn_body_append(fn_body *body, fn_span bytes);

/* Is a write to its file under way? Until it ends, the body cannot be read. Accepts NULL. */
bool fn_body_busy(const fn_body *body);

/* Has `on_settled` called each time it stops being busy. NULL ends that. */
void fn_body_watch(fn_body *body, void (*on_settled)(void *owner), void *owner);

/* 0, or why some of it was lost: UV_ENOSPC when the budget or the disk is full. Accepts NULL. */
int fn_body_error(const fn_body *body);

/* Accepts NULL, the empty body. */
uint64_t fn_body_size(const fn_body *body);

/* Its first 512 bytes, which are always in memory. Accepts NULL. */
fn_span fn_body_opening(const fn_body *body);

/* Gives all the bytes from `offset` on, if they are in memory. */
bool fn_body_in_memory(const fn_body *body, uint64_t offset, fn_span *bytes);

/* Reads a range that lies within the body. `bytes` are valid until `done` returns. NULL if out of memory. */
fn_body_read *fn_body_start_read(fn_body *body, uint64_t offset, size_t size,
                                 void (*done)(void *owner, int status, fn_span bytes), void *owner);

/* `done` is then never called. Accepts NULL. */
void fn_body_abandon_read(fn_body_read *read);
