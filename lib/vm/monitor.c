#include "vm/monitor.h"

#include <stdlib.h>

#include "core/loop.h"
#include "core/sock.h"

/* The patience is less than the time after which a silent guest counts as hung. */
enum { MAX_LINE = 64 * 1024, RETRY_MS = 1500, PATIENCE_TRIES = 30 };

struct abx__monitor {
  const abx__backend *backend;
  const abx__monitor_events *events;
  void *user;
  abx__sock *control;
  abx__timer *retry;
  abx__buf line;
  bool paused;
  unsigned tries; /* since the disk was found full; 0 while all is well */
};

static void on_retry(void *user) {
  abx__monitor *monitor = user;
  if (!monitor->paused) {
    monitor->tries = 0;
  } else if (monitor->tries++ > PATIENCE_TRIES) {
    abx__error error;
    abx__fail(&error, ABX_ESYS, "the host's disk is full; free some space and start the box again");
    monitor->events->failed(monitor->user, &error);
  } else {
    monitor->paused = false;
    abx__sock_write(monitor->control, monitor->backend->proceed, strlen(monitor->backend->proceed));
    abx__timer_start(monitor->retry, RETRY_MS);
  }
}

static void on_disk_full(abx__monitor *monitor) {
  monitor->paused = true;
  if (monitor->tries > 0) return;
  monitor->tries = 1;
  abx__timer_start(monitor->retry, RETRY_MS);
  monitor->events->notice(monitor->user, "disk",
                          "the host's disk is full, so the box is paused; free some space within "
                          "45 seconds and it goes on");
}

static void on_data(void *user, const uint8_t *data, size_t len) {
  abx__monitor *monitor = user;
  abx__buf *line = &monitor->line;
  if (!monitor->backend->says_disk_full) return;
  for (const uint8_t *end; (end = memchr(data, '\n', len)); data = end + 1) {
    abx__buf_add(line, data, (size_t)(end - data));
    len -= (size_t)(end - data) + 1;
    if (!line->bad && line->len && monitor->backend->says_disk_full((char *)line->data, line->len))
      on_disk_full(monitor);
    abx__buf_clear(line);
  }
  abx__buf_add(line, data, len);
}

/* The VMM's exit is reported by itself. */
static void on_end(void *user) { (void)user; }

static void on_error(void *user, int number) {
  (void)number;
  on_end(user);
}

abx__monitor *abx__monitor_new(abx_ctx *ctx, const abx__backend *backend, int control,
                               const abx__monitor_events *events, void *user) {
  static const abx__sock_events sock_events = {.data = on_data, .end = on_end, .error = on_error};
  abx__monitor *monitor = malloc(sizeof *monitor);
  if (!monitor) {
    abx__close(&control);
    return NULL;
  }
  *monitor = (abx__monitor){backend, events, user, .line.max = MAX_LINE};
  monitor->control = abx__sock_new(ctx, control, &sock_events, monitor);
  monitor->retry = abx__timer_new(ctx, on_retry, monitor);
  if (monitor->control && monitor->retry) return monitor;
  abx__monitor_free(monitor);
  return NULL;
}

int abx__monitor_lend(abx__monitor *monitor) {
  abx__sock_pause(monitor->control, true);
  abx__timer_stop(monitor->retry);
  return abx__sock_fd(monitor->control);
}

void abx__monitor_take_back(abx__monitor *monitor) {
  abx__buf_clear(&monitor->line);
  abx__sock_pause(monitor->control, false);
  if (monitor->tries) abx__timer_start(monitor->retry, RETRY_MS);
}

void abx__monitor_free(abx__monitor *monitor) {
  if (!monitor) return;
  abx__sock_free(monitor->control);
  abx__timer_free(monitor->retry);
  abx__buf_free(&monitor->line);
  free(monitor);
}
