/* Watches a running VM's control socket, and the free space on the host's disk. */
#include "vm/monitor.h"

#include <stdlib.h>

#include "loop/loop.h"
#include "loop/sock.h"
#include "vm/free_space.h"

/* The timeout is less than the time after which a silent guest counts as hung. */
enum { MAX_LINE = 64 * 1024, RETRY_MS = 1500, PATIENCE_TRIES = 30 };
/* We look at the free space again before the fastest writer could have used it up. */
enum { FASTEST_BYTES_PER_MS = 4 << 20, SOONEST_LOOK_MS = 5, LATEST_LOOK_MS = 1000 };

struct abx__monitor {
  const abx__backend *backend;
  const abx__monitor_events *events;
  void *user;
  abx__vmm *vmm;
  abx__sock *control;
  abx__timer *retry, *next_look;
  abx__room room; /* empty if the VMM pauses by itself */
  abx__buf line;
  bool paused;
  unsigned tries; /* since the disk was found full; 0 while all is well */
};

static void look_soon(abx__monitor *monitor) {
  if (monitor->room.count) abx__timer_start(monitor->next_look, 0);
}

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
    const char *proceed = monitor->backend->proceed;
    if (proceed) abx__sock_write(monitor->control, proceed, strlen(proceed));
    look_soon(monitor);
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

static void look(void *user) {
  abx__monitor *monitor = user;
  uint64_t left = abx__room_left(&monitor->room);
  uint64_t wait_ms =
      ABX__MIN(SOONEST_LOOK_MS + left / FASTEST_BYTES_PER_MS, (uint64_t)LATEST_LOOK_MS);
  abx__vmm_suspend(monitor->vmm, left == 0);
  if (left == 0)
    on_disk_full(monitor);
  else
    abx__timer_start(monitor->next_look, wait_ms);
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

abx__monitor *abx__monitor_new(abx_ctx *ctx, const abx__startup *startup, abx__vmm *vmm,
                               int control, const abx__monitor_events *events, void *user) {
  static const abx__sock_events sock_events = {.data = on_data, .end = on_end, .error = on_error};
  abx__monitor *monitor = malloc(sizeof *monitor);
  if (!monitor) {
    abx__close(&control);
    return NULL;
  }
  *monitor = (abx__monitor){startup->machine.backend, events, user, vmm, .line.max = MAX_LINE};
  monitor->control = abx__sock_new(ctx, control, &sock_events, monitor);
  monitor->retry = abx__timer_new(ctx, on_retry, monitor);
  monitor->next_look = abx__timer_new(ctx, look, monitor);
  if (!monitor->control || !monitor->retry || !monitor->next_look) {
    abx__monitor_free(monitor);
    return NULL;
  }
  if (!monitor->backend->says_disk_full)
    abx__room_open(&monitor->room, startup->disks, startup->launch.disk_count,
                   startup->writes_little);
  look_soon(monitor);
  return monitor;
}

int abx__monitor_lend(abx__monitor *monitor) {
  abx__sock_pause(monitor->control, true);
  abx__timer_stop(monitor->retry);
  abx__timer_stop(monitor->next_look);
  abx__vmm_suspend(monitor->vmm, false);
  return abx__sock_fd(monitor->control);
}

void abx__monitor_take_back(abx__monitor *monitor) {
  abx__buf_clear(&monitor->line);
  abx__sock_pause(monitor->control, false);
  if (monitor->tries) abx__timer_start(monitor->retry, RETRY_MS);
  look_soon(monitor);
}

void abx__monitor_free(abx__monitor *monitor) {
  if (!monitor) return;
  abx__sock_free(monitor->control);
  abx__timer_free(monitor->retry);
  abx__timer_free(monitor->next_look);
  abx__room_close(&monitor->room);
  abx__buf_free(&monitor->line);
  free(monitor);
}
