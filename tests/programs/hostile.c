/* usage: hostile POLICY SCRIPT FIRST_SEED LAST_SEED
 *
 * Stands in the guest agent's place: it holds the host's ends of both streams, and passes on what a
 * real guest sends until the seed tells it to misbehave. Each seed gets one box's whole life. A
 * second box in the same process must answer all the while, since a misdeed ends only when that box
 * has echoed enough lines. */
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support/box_life.h"
#include "vm/vm.h"

enum { LIE, LIE_ABOUT_FRAMING, REORDER, FLOOD, FLOOD_DEAF, STALL, MISDEEDS };
enum { CHANNEL, FRAMES, STREAMS };
/* A guest may keep a command waiting for ever, so after a misdeed this one hangs up in time. */
enum { MISDEED_ECHOES = 10, HANG_UP_ECHOES = 60, LIFE_SECONDS = 300, HIGH_WATER = 1 << 20 };

typedef struct stream {
  int host, guest;
  abx__buf from_guest, to_host, to_guest;
  abx__buf kept; /* the unit that a flood repeats, or that waits to be overtaken */
} stream;

static struct {
  unsigned random, misdeed, target;
  int honest_units, began; /* `began` is the count of echoes then, or 0 */
  bool armed, relays;
  stream streams[STREAMS];
  abx__vm_events events;
  pthread_t thread;
} guest;

static atomic_int echoes = 1;

static bool misbehaves(const stream *self) {
  return self == &guest.streams[guest.target] && guest.began &&
         echoes - guest.began < MISDEED_ECHOES;
}

static void pass_unit(stream *self, uint8_t *unit, size_t head, size_t len) {
  if (self == &guest.streams[guest.target] && guest.honest_units-- == 0) guest.began = echoes;
  unsigned misdeed = misbehaves(self) ? guest.misdeed : MISDEEDS;
  size_t pick = (size_t)rand_r(&guest.random);
  uint8_t bit = (uint8_t)(1 << rand_r(&guest.random) % 8);
  if (misdeed == LIE && len > head) unit[head + pick % ABX__MIN(len - head, (size_t)64)] ^= bit;
  if (misdeed == LIE_ABOUT_FRAMING) unit[pick % head] ^= bit;
  if (misdeed >= REORDER && misdeed < MISDEEDS && !self->kept.len) {
    size_t sent = misdeed == STALL ? len / 2 : 0;
    abx__buf_add(&self->to_host, unit, sent);
    abx__buf_add(&self->kept, unit + sent, len - sent);
    return;
  }
  abx__buf_add(&self->to_host, unit, len);
  if (misdeed != REORDER) return;
  abx__buf_add(&self->to_host, self->kept.data, self->kept.len);
  abx__buf_clear(&self->kept);
}

static void pass_units(stream *self, size_t head) {
  if (!misbehaves(self)) {
    abx__buf_add(&self->to_host, self->kept.data, self->kept.len);
    abx__buf_clear(&self->kept);
  }
  bool floods = guest.misdeed == FLOOD || guest.misdeed == FLOOD_DEAF;
  while (floods && self->kept.len && self->to_host.len < HIGH_WATER)
    abx__buf_add(&self->to_host, self->kept.data, self->kept.len);
  while (self->from_guest.len >= head && !(guest.misdeed == STALL && self->kept.len)) {
    abx__cur length = abx__cur_of(self->from_guest.data + head - 4, 4);
    size_t len = head + abx__cur_u32(&length);
    if (self->from_guest.len < len) return;
    pass_unit(self, self->from_guest.data, head, len);
    abx__buf_consume(&self->from_guest, len);
  }
}

static bool exchange(int fd, abx__buf *in, abx__buf *out) {
  uint8_t chunk[65536];
  ssize_t sent = out->len ? send(fd, out->data, out->len, MSG_NOSIGNAL | MSG_DONTWAIT) : 0;
  if (sent > 0) abx__buf_consume(out, (size_t)sent);
  ssize_t count = in && in->len < HIGH_WATER ? recv(fd, chunk, sizeof chunk, MSG_DONTWAIT) : -1;
  if (count > 0) abx__buf_add(in, chunk, (size_t)count);
  return count != 0;
}

static void *relay(void *unused) {
  for (bool open = true; open && (!guest.began || echoes - guest.began < HANG_UP_ECHOES);) {
    struct pollfd watched[2 * STREAMS];
    for (size_t i = 0; i < STREAMS; i++) {
      stream *self = &guest.streams[i];
      bool deaf = misbehaves(self) && guest.misdeed >= FLOOD_DEAF;
      open &= exchange(self->guest, &self->from_guest, &self->to_guest);
      pass_units(self, i == CHANNEL ? 12 : 4);
      open &= exchange(self->host, deaf ? NULL : &self->to_guest, &self->to_host);
      short reads = deaf || self->to_guest.len >= HIGH_WATER ? 0 : POLLIN;
      watched[2 * i] =
          (struct pollfd){self->host, (short)(reads | (self->to_host.len ? POLLOUT : 0))};
      watched[2 * i + 1] =
          (struct pollfd){self->guest, self->to_guest.len ? POLLIN | POLLOUT : POLLIN};
    }
    poll(watched, ABX__COUNT(watched), 20);
  }
  for (stream *self = guest.streams; self < guest.streams + STREAMS; self++) {
    close(self->host);
    close(self->guest);
    abx__buf *buffers[] = {&self->from_guest, &self->to_host, &self->to_guest, &self->kept};
    for (size_t i = 0; i < ABX__COUNT(buffers); i++) abx__buf_free(buffers[i]);
  }
  return unused;
}

static void step_in(void *user, int channel, int frames) {
  int ends[STREAMS][2];
  for (int i = 0; i < STREAMS; i++) {
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends[i]) < 0) abort();
    guest.streams[i] = (stream){.host = ends[i][1], .guest = i == CHANNEL ? channel : frames};
  }
  if (pthread_create(&guest.thread, NULL, relay, NULL) != 0) abort();
  guest.relays = true;
  guest.events.ready(user, ends[CHANNEL][0], ends[FRAMES][0]);
}

/* The linker sends the library's call here. */
__typeof__(abx__vm_start) __real_abx__vm_start;
int __wrap_abx__vm_start(abx_ctx *ctx, const abx__vm_spec *spec, const abx__vm_events *events,
                         void *user, abx__vm **out, abx__error *error) {
  static abx__vm_events ours;
  if (!guest.armed) return __real_abx__vm_start(ctx, spec, events, user, out, error);
  guest.armed = false;
  ours = guest.events = *events;
  ours.ready = step_in;
  return __real_abx__vm_start(ctx, spec, &ours, user, out, error);
}

static void on_echo(const abx_event *event, void *op) {
  if (event->kind == ABX_EVENT_DONE) abort();
  if (event->kind != ABX_EVENT_STDOUT) return;
  echoes++;
  abx_op_write(op, "\n", 1);
}

static abx_op *start_bystander(abx_ctx *ctx, abx_box **box) {
  const char *argv[] = {"sh", "-c", "while echo && read line; do usleep 50000; done"};
  abx_config *config;
  abx_op *op;
  abx_value *options = abx_value_from_json("{\"stdin\":true}", 14);
  if (abx_config_new(&config) < 0 || abx_config_set(config, "image", "busybox") < 0 ||
      abx_box_start(ctx, config, NULL, box) < 0 || abx_box_exec(*box, argv, 3, options, &op) < 0)
    abort();
  abx_value_free(options);
  abx_config_free(config);
  abx_op_listen(op, on_echo, op);
  while (echoes == 1) abx_ctx_run(ctx, -1);
  return op;
}

int main(int argc, char **argv) {
  abx_ctx *ctx;
  abx_box *bystander;
  if (argc != 5 || abx_ctx_new(NULL, NULL, &ctx) < 0) return 2;
  abx_op *echo = start_bystander(ctx, &bystander);
  for (unsigned long seed = strtoul(argv[3], NULL, 10); seed <= strtoul(argv[4], NULL, 10);
       seed++) {
    guest.random = (unsigned)seed;
    guest.target = guest.random % STREAMS;
    guest.misdeed = guest.random / STREAMS % MISDEEDS;
    guest.honest_units = rand_r(&guest.random) % 30;
    guest.began = 0;
    guest.relays = false;
    guest.armed = true;
    alarm(LIFE_SECONDS);
    int failed = box_life(ctx, argv[1], argv[2], NULL);
    if (guest.relays) pthread_join(guest.thread, NULL);
    for (int before = echoes; echoes == before;) abx_ctx_run(ctx, -1);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("{\"seed\":%lu,\"misbehaved\":%d,\"failed_steps\":%d,\"peak_kb\":%ld}\n", seed,
           guest.began != 0, failed, usage.ru_maxrss);
    fflush(stdout);
  }
  abx_op_free(echo);
  abx_box_close(bystander);
  return abx_ctx_free(ctx) < 0;
}
