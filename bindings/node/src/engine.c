/* Runs the library's loop in a thread of its own, and passes messages to and from it. */
#include "engine.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

struct engine {
  session session;
  pthread_t thread;
  bool joined;
  pthread_mutex_t lock; /* guards the rest */
  order *first, **last;
  bool quitting;
};

static bool obey_orders(engine *self) {
  pthread_mutex_lock(&self->lock);
  order *next = self->first;
  bool quitting = self->quitting;
  self->first = NULL;
  self->last = &self->first;
  pthread_mutex_unlock(&self->lock);
  while (next) {
    order *current = next;
    next = next->next;
    session_obey(&self->session, current);
  }
  return !quitting;
}

static void *run(void *user) {
  engine *self = user;
  while (obey_orders(self)) abx_ctx_run(self->session.ctx, -1);
  session_close(&self->session);
  self->session.owner.ended(self->session.owner.user);
  return NULL;
}

/* Signals are for the program's own threads. */
static int start_thread(engine *self) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int failed = pthread_create(&self->thread, NULL, run, self);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return failed ? ABX_ESYS : 0;
}

int engine_new(const char *home, engine_owner owner, engine **out) {
  engine *self = malloc(sizeof *self);
  if (!self) return ABX_ENOMEM;
  *self = (engine){.session.owner = owner, .lock = PTHREAD_MUTEX_INITIALIZER, .last = &self->first};
  abx_value *options = abx_value_map();
  int rc = home ? abx_value_set(options, "home", abx_value_string(home)) : 0;
  if (rc == 0) rc = abx_ctx_new(NULL, options, &self->session.ctx);
  abx_value_free(options);
  if (rc == 0) rc = start_thread(self);
  if (rc < 0) {
    abx_ctx_free(self->session.ctx);
    free(self);
    return rc;
  }
  *out = self;
  return 0;
}

/* The thread frees the context only after it has seen `quitting`, so a wake cannot race that. */
void engine_post(engine *self, order *next) {
  next->next = NULL;
  pthread_mutex_lock(&self->lock);
  if (self->quitting) {
    free(next);
  } else {
    *self->last = next;
    self->last = &next->next;
    abx_ctx_wake(self->session.ctx);
  }
  pthread_mutex_unlock(&self->lock);
}

void engine_quit(engine *self) {
  pthread_mutex_lock(&self->lock);
  if (!self->quitting) abx_ctx_wake(self->session.ctx);
  self->quitting = true;
  pthread_mutex_unlock(&self->lock);
}

void engine_join(engine *self) {
  engine_quit(self);
  if (!self->joined) pthread_join(self->thread, NULL);
  self->joined = true;
}

void engine_free(engine *self) {
  if (!self) return;
  engine_join(self);
  free(self);
}
