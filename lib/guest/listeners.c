/* Tells the host which TCP ports the guest's programs listen on. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "core/fs.h"
#include "guest/guest.h"
#include "guest/host_ports.h"
#include "wire/loopback.h"

enum { INTERVAL_NS = 100 * 1000 * 1000 };

typedef struct watcher {
  abx__stream *stream;
  guest_watch timer;
  abx__buf told;
} watcher;

/* A row is "N: ADDRESS:PORT ADDRESS:PORT STATE ...", and the kernel lists listeners first. */
static void add_listeners(const char *table, abx__buf *out) {
  char row[256], port[5], state[3];
  FILE *file = fopen(table, "re");
  while (file && out->len < ABX__MAX_LISTENERS * sizeof(uint16_t) && fgets(row, sizeof row, file)) {
    if (sscanf(row, " %*[0-9]: %*[0-9A-F]:%4s %*s %2s", port, state) != 2) continue;
    if (strcmp(state, "0A") != 0) break;
    uint16_t number = (uint16_t)strtoul(port, NULL, 16);
    if (!guest_is_host_port(number)) abx__buf_u16(out, number);
  }
  if (file) fclose(file);
}

static void look(void *user, uint32_t events) {
  (void)events;
  watcher *self = user;
  uint64_t ticks;
  if (read(self->timer.fd, &ticks, sizeof ticks) < 0) return;
  abx__buf now = {0};
  add_listeners("/proc/net/tcp", &now);
  add_listeners("/proc/net/tcp6", &now);
  if (now.len && (now.len != self->told.len || memcmp(now.data, self->told.data, now.len) != 0))
    abx__stream_send(self->stream, ABX__PIPE_DATA, now.data, now.len);
  abx__buf_free(&self->told);
  self->told = now;
}

static void on_closed(void *user, const abx__error *error) {
  (void)error;
  watcher *self = user;
  guest_watch_set(&self->timer, 0);
  abx__close(&self->timer.fd);
  abx__buf_free(&self->told);
  free(self);
}

static void open_listeners(abx__stream *stream, abx__cur request) {
  (void)request;
  static const abx__stream_events events = {abx__stream_refuse, NULL, on_closed};
  watcher *self = malloc(sizeof *self);
  int timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
  if (!self || timer < 0) guest_die("cannot watch for listeners");
  *self = (watcher){stream, {.fd = timer, .ready = look, .user = self}};
  timerfd_settime(timer, 0, &(struct itimerspec){{0, INTERVAL_NS}, {0, INTERVAL_NS}}, NULL);
  guest_watch_set(&self->timer, EPOLLIN);
  abx__stream_listen(stream, &events, self);
}

GUEST_SERVICE(listeners, .name = "listeners", .open = open_listeners);
