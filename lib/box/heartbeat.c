/* Notices a guest that has hung, and keeps its clock right. Beats are counted rather than timed, so
 * that a host that slept does not blame the guest.
 *
 * The guest caches the names of the `host` image for ever, so a beat also has it forget them when
 * the host has installed something. */
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>

#include "box/life.h"
#include "box/parts/image.h"
#include "core/fs.h"

enum { MAX_INTERVAL_MS = 3000, MIN_BEATS = 4 };

typedef struct abx__heartbeat {
  abx_box *box;
  abx__stream *stream;
  abx__timer *timer;
  uint64_t interval_ms, silent_ms;
  uint64_t installed; /* software_stamp(), as the guest last saw it */
  uint64_t token;     /* random, so that only a guest that reads can answer; 0 once it has */
} abx__heartbeat;

static uint64_t software_stamp(const abx_box *box) {
  static const char *const paths[] = {"/var/lib/dpkg/status",
                                      "/var/lib/rpm/rpmdb.sqlite",
                                      "/var/lib/pacman/local",
                                      "/usr/bin",
                                      "/usr/lib",
                                      "/usr/local/bin",
                                      "/usr/local/lib"};
  uint64_t stamp = 0;
  struct stat status;
  if (!box->image || !box->image->built_in || box->plan.boot.has_busybox) return 0;
  for (size_t i = 0; i < ABX__COUNT(paths); i++)
    if (stat(paths[i], &status) == 0)
      stamp += (uint64_t)status.st_ctim.tv_sec * 1000000000 + (uint64_t)status.st_ctim.tv_nsec;
  return stamp;
}

static void ignore_outcome(void *user, const abx__error *error) { (void)user, (void)error; }

static void follow_installs(abx__heartbeat *heartbeat) {
  abx__talk_spec spec = {.service = "forget_names", .done = ignore_outcome};
  uint64_t now = software_stamp(heartbeat->box);
  if (now != heartbeat->installed && abx__life_is_up(heartbeat->box) &&
      abx__talk_start(heartbeat->box->link, &spec, NULL, &(abx__error){0}) == 0)
    heartbeat->installed = now;
}

static void beat(void *user) {
  abx__heartbeat *heartbeat = user;
  abx__error error;
  uint64_t limit_ms = abx__life_hang_timeout(heartbeat->box);
  if (!heartbeat->stream) return;
  abx__timer_start(heartbeat->timer, heartbeat->interval_ms);
  if (heartbeat->box->life->parked) return;
  if (heartbeat->token) {
    heartbeat->silent_ms += heartbeat->interval_ms;
    abx__fail(&error, ABX_EGUEST, "the guest has not answered for %llu s, so the box was ended",
              (unsigned long long)(limit_ms + 999) / 1000);
    if (heartbeat->silent_ms >= limit_ms) abx__box_fail(heartbeat->box, &error);
    return;
  }
  follow_installs(heartbeat);
  struct timespec now;
  abx__buf message = {0};
  clock_gettime(CLOCK_REALTIME, &now);
  abx__random(&heartbeat->token, sizeof heartbeat->token, NULL);
  heartbeat->token |= 1;
  heartbeat->silent_ms = 0;
  abx__buf_u64(&message, heartbeat->token);
  abx__buf_u64(&message, (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec);
  if (message.bad)
    heartbeat->token = 0;
  else
    abx__stream_send(heartbeat->stream, ABX__PIPE_DATA, message.data, message.len);
  abx__buf_free(&message);
}

static bool on_answer(void *user, uint8_t kind, abx__cur body) {
  abx__heartbeat *heartbeat = user;
  uint64_t token = abx__cur_u64(&body);
  if (kind != ABX__PIPE_DATA || !abx__cur_done(&body) || !token || token != heartbeat->token)
    return false;
  heartbeat->token = 0;
  return true;
}

static void on_closed(void *user, const abx__error *cause) {
  (void)cause;
  static const abx__error error = {ABX_EGUEST,
                                   "the guest stopped its heartbeat, so the box was ended"};
  abx__heartbeat *heartbeat = user;
  heartbeat->stream = NULL;
  abx__box_fail(heartbeat->box, &error);
}

int abx__heartbeat_start(abx_box *box, abx__error *error) {
  static const abx__stream_events events = {.message = on_answer, .closed = on_closed};
  abx__heartbeat *heartbeat = box->life->heartbeat = calloc(1, sizeof *heartbeat);
  if (heartbeat) heartbeat->timer = abx__timer_new(box->ctx, beat, heartbeat);
  if (!heartbeat || !heartbeat->timer) return abx__fail_memory(error);
  heartbeat->box = box;
  heartbeat->installed = box->resumed ? 0 : software_stamp(box);
  heartbeat->interval_ms = ABX__MIN(abx__life_hang_timeout(box) / MIN_BEATS + 1, MAX_INTERVAL_MS);
  abx__timer_start(heartbeat->timer, heartbeat->interval_ms);
  return abx__stream_open(abx__link_mux(box->link), "heartbeat", NULL, &events, heartbeat,
                          &heartbeat->stream, error);
}

/* After the link, which closes the stream. */
void abx__heartbeat_free(abx__heartbeat *heartbeat) {
  if (heartbeat) abx__timer_free(heartbeat->timer);
  free(heartbeat);
}
