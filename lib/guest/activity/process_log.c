/* Implements the service "process_log". After each batch it rests, so that a build wakes the agent
 * and the host only a few times a second. */
#include "guest/activity/process_log.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "guest/boot/boot.h"
#include "wire/process_log.h"

enum { REST_NS = 50 * 1000 * 1000, MAX_PIDS = 1 << 22, READ_BYTES = 64 << 10, MAX_READS = 16 };
enum { MAX_EXITS = 8192 };

static guest_watch starts, exits, rest;
static abx__stream *host;
static abx__buf unread, batch;
static uint8_t running[MAX_PIDS / 8]; /* a bit for each process whose start the host has heard of */
static pid_t ignored;

void guest_process_log_ignore(pid_t pid) { ignored = pid; }

static void send_batch(void) {
  if (batch.len > 0 && !batch.bad) abx__stream_send(host, ABX__PIPE_DATA, batch.data, batch.len);
  abx__buf_clear(&batch);
}

static void add_exit(uint32_t pid, uint32_t status) {
  static abx__buf body;
  if (pid >= MAX_PIDS || !(running[pid / 8] >> pid % 8 & 1)) return;
  running[pid / 8] &= (uint8_t) ~(1 << pid % 8);
  abx__buf_clear(&body);
  abx__buf_u32(&body, status);
  guest_process_entry_add(&batch, ABX__PROCESS_EXITED, pid, &body);
}

static void add_starts(void) {
  for (;;) {
    abx__cur entry = abx__cur_of(unread.data, unread.len);
    uint8_t type = abx__cur_u8(&entry);
    uint32_t pid = abx__cur_u32(&entry) % MAX_PIDS;
    abx__cur_blob(&entry);
    if (entry.bad) return;
    size_t len = unread.len - entry.left;
    if (ignored && pid == (uint32_t)ignored) {
      ignored = 0;
    } else {
      if (type == ABX__PROCESS_STARTED) running[pid / 8] |= (uint8_t)(1 << pid % 8);
      abx__buf_add(&batch, unread.data, len);
    }
    abx__buf_consume(&unread, len);
  }
}

/* False once the watcher has gone. */
static bool read_starts(void) {
  for (int i = 0; i < MAX_READS; i++) {
    uint8_t *room = abx__buf_reserve(&unread, READ_BYTES);
    ssize_t len = room ? read(starts.fd, room, READ_BYTES) : 0;
    if (len <= 0) return len < 0;
    abx__buf_commit(&unread, (size_t)len);
    add_starts();
    if (len < READ_BYTES) break;
    send_batch();
  }
  return true;
}

static void listen_for(uint32_t events) {
  guest_watch_set(&starts, events);
  guest_watch_set(&exits, events);
}

static void on_closed(void *user, const abx__error *error) {
  (void)user, (void)error;
  host = NULL;
  listen_for(0);
  abx__buf_clear(&batch);
  guest_process_events_enable(exits.fd, false);
}

/* Exits are read first and sent last, so that each follows its start. */
static void collect(void) {
  static uint32_t ended[MAX_EXITS][2];
  size_t count = 0;
  struct proc_event event;
  for (errno = 0; count < MAX_EXITS && guest_process_event_read(exits.fd, &event); count++) {
    ended[count][0] = (uint32_t)event.event_data.exit.process_tgid;
    ended[count][1] = event.event_data.exit.exit_code;
  }
  if (errno == ENOBUFS) guest_process_entry_add(&batch, ABX__PROCESS_LOST, 0, &(abx__buf){0});
  bool is_watched = read_starts();
  for (size_t i = 0; i < count; i++) add_exit(ended[i][0], ended[i][1]);
  send_batch();
  if (is_watched) return;
  abx__stream_close(host,
                    &(abx__error){ABX_EGUEST, "the process that watches the others has ended"});
  on_closed(NULL, NULL);
}

/* While the host lags, entries wait in the pipe. */
static void on_events(void *user, uint32_t events) {
  (void)user, (void)events;
  listen_for(0);
  timerfd_settime(rest.fd, 0, &(struct itimerspec){.it_value.tv_nsec = REST_NS}, NULL);
  guest_watch_set(&rest, EPOLLIN);
  if (!abx__stream_congested(host)) collect();
}

static void on_rested(void *user, uint32_t events) {
  (void)user, (void)events;
  guest_watch_set(&rest, 0);
  if (host) listen_for(EPOLLIN);
}

/* The kernel tells a parent of an exit before it makes the event. */
void guest_process_log_reaped(pid_t pid, int status) {
  if (host && !abx__stream_congested(host)) collect();
  if (!host) return;
  add_exit((uint32_t)pid, (uint32_t)status);
  send_batch();
}

static void open_log(abx__stream *stream, abx__cur request) {
  (void)request;
  static const abx__stream_events events = {.message = abx__stream_refuse, .closed = on_closed};
  if (host || starts.fd < 0 || rest.fd < 0 || !guest_process_events_enable(exits.fd, true)) {
    abx__stream_close(stream, &(abx__error){ABX_ENOTSUP, "the kernel gives no process events"});
    return;
  }
  host = stream;
  abx__stream_listen(stream, &events, NULL);
  listen_for(EPOLLIN);
}

static void prepare(void) {
  starts = (guest_watch){guest_exec_watcher_start(), on_events};
  exits = (guest_watch){guest_exit_events_open(), on_events};
  rest = (guest_watch){timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), on_rested};
}

GUEST_EARLY(process_log, .run = prepare);
GUEST_SERVICE(process_log, .name = "process_log", .open = open_log);
