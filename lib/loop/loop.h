/* Declares tasks, timers and descriptor watches on a context's loop. Unlike libuv's handles they
 * may be freed at any time, also in their own callback, and nothing is called afterwards. Freeing
 * NULL does nothing. */
#pragma once

#include "loop/ctx.h"

/* Embed it, zeroed, in what it belongs to. */
typedef struct abx__task {
  abx__node node;
  void (*run)(void *user);
  void *user;
} abx__task;

/* Calls `run` once, soon, from the loop. A task that is already waiting keeps its place. */
void abx__defer(abx_ctx *ctx, abx__task *task, void (*run)(void *user), void *user);
void abx__task_cancel(abx__task *task);

typedef struct abx__timer abx__timer;
abx__timer *abx__timer_new(abx_ctx *ctx, void (*expired)(void *user), void *user);
/* Fires once. Starting again moves the deadline. */
void abx__timer_start(abx__timer *timer, uint64_t ms);
void abx__timer_stop(abx__timer *timer);
void abx__timer_free(abx__timer *timer);

/* Borrows `fd` and makes it non-blocking; free the watch before closing it. `events` are
 * UV_READABLE and UV_WRITABLE. An error on the descriptor is reported as all that were asked for.
 */
typedef struct abx__watch abx__watch;
abx__watch *abx__watch_new(abx_ctx *ctx, int fd, void (*ready)(void *user, int events), void *user);
void abx__watch_set(abx__watch *watch, int events);
void abx__watch_free(abx__watch *watch);
