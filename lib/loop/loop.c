/* Implements tasks, timers and descriptor watches on libuv. */
#include "loop/loop.h"

#include <stdlib.h>

/* Tasks that these queue wait for the next iteration, so that none can starve the descriptors. */
static void run_tasks(uv_idle_t *idle) {
  abx_ctx *ctx = idle->data;
  for (size_t left = ctx->tasks.count; left && ctx->tasks.first; left--) {
    abx__task *task = ABX__OWNER(abx__list_pop(&ctx->tasks), abx__task, node);
    task->run(task->user);
  }
  if (!ctx->tasks.first) uv_idle_stop(idle);
  abx__ctx_stay_awake(ctx);
}

void abx__defer(abx_ctx *ctx, abx__task *task, void (*run)(void *user), void *user) {
  task->run = run;
  task->user = user;
  if (!task->node.list) abx__list_append(&ctx->tasks, &task->node);
  uv_idle_start(&ctx->idle, run_tasks);
}

void abx__task_cancel(abx__task *task) { abx__list_remove(&task->node); }

/* Timers and watches start with their libuv handle, whose data is the context. */
static void free_handle(uv_handle_t *handle) {
  abx_ctx *ctx = handle->data;
  free(handle);
  abx__ctx_release(ctx);
}

struct abx__timer {
  uv_timer_t handle;
  void (*expired)(void *user);
  void *user;
};

abx__timer *abx__timer_new(abx_ctx *ctx, void (*expired)(void *user), void *user) {
  abx__timer *timer = malloc(sizeof *timer);
  if (!timer) return NULL;
  *timer = (abx__timer){.expired = expired, .user = user};
  uv_timer_init(ctx->loop, &timer->handle);
  timer->handle.data = ctx;
  abx__ctx_hold(ctx);
  return timer;
}

static void on_timer(uv_timer_t *handle) {
  abx__timer *timer = (abx__timer *)handle;
  abx__ctx_stay_awake(handle->data);
  timer->expired(timer->user);
}

void abx__timer_start(abx__timer *timer, uint64_t ms) {
  uv_update_time(timer->handle.loop);
  uv_timer_start(&timer->handle, on_timer, ms, 0);
}

void abx__timer_stop(abx__timer *timer) { uv_timer_stop(&timer->handle); }

void abx__timer_free(abx__timer *timer) {
  if (timer) uv_close((uv_handle_t *)&timer->handle, free_handle);
}

struct abx__watch {
  uv_poll_t handle;
  void (*ready)(void *user, int events);
  void *user;
  int events;
};

abx__watch *abx__watch_new(abx_ctx *ctx, int fd, void (*ready)(void *user, int events),
                           void *user) {
  abx__watch *watch = malloc(sizeof *watch);
  if (!watch) return NULL;
  *watch = (abx__watch){.ready = ready, .user = user};
  if (uv_poll_init(ctx->loop, &watch->handle, fd) < 0) {
    free(watch);
    return NULL;
  }
  watch->handle.data = ctx;
  abx__ctx_hold(ctx);
  return watch;
}

static void on_poll(uv_poll_t *handle, int status, int events) {
  abx__watch *watch = (abx__watch *)handle;
  if (status < 0) { /* libuv has stopped it */
    events = watch->events;
    watch->events = 0;
    abx__watch_set(watch, events);
  }
  watch->ready(watch->user, events);
}

void abx__watch_set(abx__watch *watch, int events) {
  if (events == watch->events) return;
  watch->events = events;
  ((abx_ctx *)watch->handle.data)->watches_changed = true;
  if (events)
    uv_poll_start(&watch->handle, events, on_poll);
  else
    uv_poll_stop(&watch->handle);
}

void abx__watch_free(abx__watch *watch) {
  if (watch) uv_close((uv_handle_t *)&watch->handle, free_handle);
}
