/* Implements the life-cycle services "heartbeat", "quiesce", "flush" and "forget_names". */
#include <fcntl.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "core/fs.h"
#include "guest/guest.h"

enum { SECOND = 1000000000, QUIESCE_POLL_US = 2000, QUIESCE_POLLS = 2500, FORGET_PASSES = 4 };

/* A heartbeat that waited in a queue carries an old time, so small differences are left alone. */
static void correct_clock(int64_t host_ns) {
  struct timespec now, host = {host_ns / SECOND, host_ns % SECOND};
  clock_gettime(CLOCK_REALTIME, &now);
  if (llabs((long long)(now.tv_sec - host.tv_sec)) > 2) clock_settime(CLOCK_REALTIME, &host);
}

static bool on_heartbeat(void *user, uint8_t kind, abx__cur body) {
  const uint8_t *token = abx__cur_take(&body, 8);
  int64_t host_ns = (int64_t)abx__cur_u64(&body);
  if (!abx__cur_done(&body)) return false;
  correct_clock(host_ns);
  abx__stream_send(user, kind, token, 8);
  return true;
}

static void on_heartbeat_closed(void *user, const abx__error *error) { (void)user, (void)error; }

static void open_heartbeat(abx__stream *stream, abx__cur request) {
  (void)request;
  static const abx__stream_events events = {.message = on_heartbeat, .closed = on_heartbeat_closed};
  abx__stream_listen(stream, &events, stream);
}

static bool commands_remain(void) {
  abx__buf events = {0};
  bool remain = abx__read_file(GUEST_COMMAND_GROUPS "/cgroup.events", &events, NULL) == 0 &&
                strstr((const char *)events.data, "populated 1");
  abx__buf_free(&events);
  return remain;
}

static int kill_commands(abx__cur request, int fd, abx__error *error) {
  (void)request, (void)fd;
  int kill_switch = open(GUEST_COMMAND_GROUPS "/cgroup.kill", O_WRONLY);
  if (kill_switch < 0 || write(kill_switch, "1", 1) < 0)
    return abx__fail_errno(error, "cannot end the box's commands");
  for (int i = 0; i < QUIESCE_POLLS && commands_remain(); i++) usleep(QUIESCE_POLL_US);
  return 0;
}

static void open_quiesce(abx__stream *stream, abx__cur request) {
  if (commands_remain())
    guest_run_child(stream, request, kill_commands, NULL);
  else
    abx__stream_close(stream, NULL);
}

static int flush(abx__cur request, int fd, abx__error *error) {
  (void)request, (void)fd, (void)error;
  sync();
  return 0;
}

/* overlayfs takes no news of a change beneath it, but looks a name up afresh once it has left the
 * cache. A name of the overlay holds one of the image, which can go only in the next pass. */
static int forget_names(abx__cur request, int fd, abx__error *error) {
  (void)request, (void)fd;
  for (int pass = 0; pass < FORGET_PASSES; pass++) {
    int control = open("/proc/sys/vm/drop_caches", O_WRONLY);
    if (control < 0 || write(control, "2", 1) < 0)
      return abx__fail_errno(error, "cannot drop the cache of names");
    close(control);
  }
  return 0;
}

GUEST_SERVICE(forget_names, .name = "forget_names", .run = forget_names);
GUEST_SERVICE(heartbeat, .name = "heartbeat", .open = open_heartbeat);
GUEST_SERVICE(quiesce, .name = "quiesce", .open = open_quiesce);
GUEST_SERVICE(flush, .name = "flush", .run = flush);
