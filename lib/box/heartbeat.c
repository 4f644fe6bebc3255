/* Notices a guest that has hung, and keeps its clock right. Beats are counted rather than timed, so
 * that a host that slept does not blame the guest. */
#include <stdlib.h>
#include <time.h>

#include "box/life.h"
#include "core/fs.h"
#include "os/process_memory.h"

enum { MAX_INTERVAL_MS = 3000, MIN_BEATS = 4 };

typedef struct abx__heartbeat {
  abx_box *box;
  abx__stream *stream;
  abx__timer *timer;
  uint64_t interval_ms, silent_ms;
  uint64_t token; /* random, so that only a guest that reads can answer; 0 once it has */
} abx__heartbeat;

static void tell_parts(abx_box *box) {
  ABX__EACH_PART(part, box) {
    if (part->heartbeat && abx__part_applies(part, box)) part->heartbeat(box);
  }
  /* An embedder's heap is its own business. */
  if (box->options.dedicated) abx__release_free_memory();
}

static void beat(void *user) {
  abx__heartbeat *heartbeat = user;
  abx__error error;
  uint64_t limit_ms = abx__box_hang_timeout(heartbeat->box);
  if (!heartbeat->stream) return;
  abx__timer_start(heartbeat->timer, heartbeat->interval_ms);
  if (abx__box_is_inhibited(heartbeat->box, ABX__INHIBIT_HEARTBEAT)) return;
  if (heartbeat->token) {
    heartbeat->silent_ms += heartbeat->interval_ms;
    abx__fail(&error, ABX_EGUEST, "the guest has not answered for %llu s, so the box was ended",
              (unsigned long long)(limit_ms + 999) / 1000);
    if (heartbeat->silent_ms >= limit_ms) abx__box_fail(heartbeat->box, &error);
    return;
  }
  if (abx__box_is_up(heartbeat->box)) tell_parts(heartbeat->box);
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
  heartbeat->interval_ms = ABX__MIN(abx__box_hang_timeout(box) / MIN_BEATS + 1, MAX_INTERVAL_MS);
  abx__timer_start(heartbeat->timer, heartbeat->interval_ms);
  return abx__stream_open(abx__link_mux(box->link), "heartbeat", NULL, &events, heartbeat,
                          &heartbeat->stream, error);
}

/* After the link, which closes the stream. */
void abx__heartbeat_free(abx__heartbeat *heartbeat) {
  if (heartbeat) abx__timer_free(heartbeat->timer);
  free(heartbeat);
}
