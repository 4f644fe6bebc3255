/* Starts, watches and replaces a box's network helper. */
#include "net/supervisor.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "core/fs.h"
#include "loop/helper.h"

/* Pings are counted rather than timed, so that a host that slept does not blame the helper. */
enum { PING_MS = 3000, MAX_SILENT_PINGS = 4, LAST_WORDS_MS = 500 };

struct abx__net_supervisor {
  abx_ctx *ctx;
  abx__net *net; /* NULL once the box has let go; then the helper's end frees this */
  int frames;
  bool frames_were_used, hung_up;
  abx__helper *helper;
  abx__timer *timer;
  unsigned silent_pings;
  abx__restarts restarts;
  void (*ended)(void *user, const char *text);
  void *user;
};

static void on_timer(void *user) {
  abx__net_supervisor *self = user;
  self->silent_pings = abx__net_ping(self->net) ? 0 : self->silent_pings + 1;
  if (self->hung_up || self->silent_pings > MAX_SILENT_PINGS)
    abx__helper_kill(self->helper, self->hung_up ? "hung up" : "stopped answering");
  else
    abx__timer_start(self->timer, PING_MS);
}

/* A helper that has hung up is ending as a rule, and its own status says more than ours. */
static void on_lost(void *user, const char *fault) {
  abx__net_supervisor *self = user;
  abx__net_detach(self->net);
  self->hung_up = true;
  if (fault) abx__helper_kill(self->helper, fault);
  abx__timer_start(self->timer, LAST_WORDS_MS);
}

static void on_ended(void *user, const abx__error *how);

static int start(abx__net_supervisor *self, abx__error *error) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
    return abx__fail_errno(error, "cannot start the network helper");
  abx__helper_spec spec = {"network", "the network helper", &ends[1], 1};
  int rc = abx__net_attach(self->net, ends[0], on_lost, self, error);
  if (rc == 0) rc = abx__net_give_frames(self->net, self->frames, self->frames_were_used, error);
  if (rc == 0) rc = abx__helper_start(self->ctx, &spec, on_ended, self, &self->helper, error);
  abx__close(&ends[1]);
  if (rc < 0) {
    abx__net_detach(self->net);
    return rc;
  }
  self->frames_were_used = true;
  self->hung_up = false;
  self->silent_pings = 0;
  abx__timer_start(self->timer, PING_MS);
  return 0;
}

static void on_ended(void *user, const abx__error *how) {
  abx__net_supervisor *self = user;
  self->helper = NULL;
  if (!self->net) {
    free(self);
    return;
  }
  abx__timer_stop(self->timer);
  abx__net_detach(self->net);
  abx__error error = {.text = "that has happened too often"};
  char text[2 * sizeof error.text + 128];
  if (abx__helper_may_restart(&self->restarts) && start(self, &error) == 0) {
    snprintf(text, sizeof text, "%s; the box's connections were reset, and it was started again",
             how->text);
  } else {
    snprintf(text, sizeof text, "%s; %s, so the box has no network until it is started again",
             how->text, error.text);
    abx__close(&self->frames);
  }
  self->ended(self->user, text);
}

int abx__net_supervise(abx_ctx *ctx, abx__net *net, int frames,
                       void (*ended)(void *user, const char *text), void *user,
                       abx__net_supervisor **out, abx__error *error) {
  abx__net_supervisor *self = malloc(sizeof *self);
  if (!self) {
    abx__close(&frames);
    return abx__fail_memory(error);
  }
  *self = (abx__net_supervisor){ctx, net, frames, .ended = ended, .user = user};
  self->timer = abx__timer_new(ctx, on_timer, self);
  int rc = self->timer ? start(self, error) : abx__fail_memory(error);
  if (rc < 0)
    abx__net_supervisor_free(self);
  else
    *out = self;
  return rc;
}

int abx__net_reconnect(abx__net_supervisor *self, int frames, abx__error *error) {
  abx__close(&self->frames);
  self->frames = frames;
  if (!self->helper) abx__close(&self->frames);
  return abx__net_give_frames(self->net, self->frames, false, error);
}

void abx__net_supervisor_free(abx__net_supervisor *self) {
  if (!self) return;
  self->net = NULL;
  abx__timer_free(self->timer);
  abx__close(&self->frames);
  if (self->helper)
    abx__helper_kill(self->helper, NULL);
  else
    free(self);
}
