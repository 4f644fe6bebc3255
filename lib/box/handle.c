/* Creates a box's handle, and closes and frees it. */
#include "box/handle.h"

#include <stdlib.h>

#include "box/control/control.h"
#include "box/life.h"
#include "policy/load/load.h"

static void on_claim_timer(void *box) { abx__box_wake(box); }
static void on_deadline(void *box) { abx__box_stop(box, "deadline"); }

static void on_step_limit(void *box) {
  abx__error error;
  abx__fail(&error, ABX_EGUEST, "the guest took too long to start or stop, so the box was ended");
  abx__box_fail(box, &error);
}

static abx__purpose first_purpose(const abx_box *box) {
  if (box->origin == ABX__OPENED) return ABX__FOR_RESCUE;
  return box->options.login ? ABX__FOR_SIGN_IN : ABX__FOR_RUN;
}

abx_box *abx__box_new(abx_ctx *ctx, const abx__wiring *wiring, abx__origin origin,
                      const json_t *config, const json_t *options) {
  struct {
    abx_box box;
    abx__life life;
  } *both = calloc(1, sizeof *both);
  if (!both) return NULL;
  abx_box *box = &both->box;
  abx__life *life = box->life = &both->life;
  abx__ctx_hold(box->ctx = ctx);
  box->wiring = wiring;
  box->origin = origin;
  box->frames = life->lock = -1;
  box->config = config ? json_deep_copy(config) : NULL;
  int rc = abx__start_options_read(&box->options, options, NULL);
  box->keep = box->options.keep;
  box->purpose = first_purpose(box);
  life->phase = ABX__PHASE_UNCLAIMED;
  box->state = abx__phase_state(life->phase, box->purpose);
  box->listener = abx__listener_new(ctx);
  life->claim_timer = abx__timer_new(ctx, on_claim_timer, box);
  life->step.limit = abx__timer_new(ctx, on_step_limit, box);
  life->deadline = abx__timer_new(ctx, on_deadline, box);
  if ((box->config || !config) && rc == 0 && box->listener && life->claim_timer &&
      life->step.limit && life->deadline)
    return box;
  abx__box_free(box);
  return NULL;
}

int abx__box_launch(abx_box *box, abx__error *error) {
  int rc = abx__claim_try(box, error);
  if (rc < 0 && rc != ABX_EAGAIN) return rc;
  box->ctx->user_handles++;
  abx__life_move(box, abx__claim_outcome(box, rc, error));
  return 0;
}

/* Leaves the handle itself. */
static void empty_box(abx_box *box) {
  abx__life *life = box->life;
  abx__task_cancel(&life->task);
  abx__timer_free(life->claim_timer);
  abx__timer_free(life->step.limit);
  abx__timer_free(life->deadline);
  abx__claim_release(box);
  json_decref(life->previous);
  json_decref(box->record);
  json_decref(box->config);
  abx__start_options_free(&box->options);
  abx__settings_free(&box->settings);
  free(box->folder);
  free(box->project);
  abx__ctx_release(box->ctx);
}

void abx__box_free(abx_box *box) {
  free(box->listener);
  empty_box(box);
  free(box);
}

/* It outlives the handle. */
typedef struct sweep {
  const abx_ctx *ctx;
  const abx__wiring *wiring;
} sweep;

static int run_sweep(abx__job *job, void *user, abx__error *error) {
  (void)error;
  const sweep *self = user;
  abx__sweep_removed(self->ctx, self->wiring, job, false);
  return 0;
}

static void on_swept(void *self, const abx__error *error) {
  (void)error;
  free(self);
}

/* If this fails, the next removal deletes the files. */
static void start_sweep(const abx_box *box) {
  sweep *self = malloc(sizeof *self);
  if (!self) return;
  *self = (sweep){box->ctx, box->wiring};
  if (abx__job_start(box->ctx, &(abx__job_spec){run_sweep, on_swept, NULL, self}, NULL, NULL) < 0)
    free(self);
}

static bool is_disposable(const abx_box *box) {
  return box->life->lock >= 0 && box->fresh && !box->removed && (!box->keep || !box->has_run);
}

void abx__life_destroy(abx_box *box) {
  const abx__part *const *parts = box->wiring->parts;
  abx__control_close(box->life->control);
  box->life->control = NULL;
  abx__remote_close(box);
  size_t count = 0;
  while (parts[count]) count++;
  while (count--) {
    if (parts[count]->close) parts[count]->close(box);
  }
  abx__plan_free(&box->plan);
  if (box->policy) abx__policy_free(box->policy);
  abx__audit_close(box->audit);
  if (is_disposable(box) && abx__claim_retire(box, ABX__WORTH_NOTHING, NULL) == 0) start_sweep(box);
  abx__listener_close(box);
  empty_box(box);
}

const char *abx_box_name(const abx_box *box) { return box ? box->name : ""; }

void abx_box_close(abx_box *box) {
  if (!box || box->closing) return;
  box->closing = true;
  box->ctx->user_handles--;
  abx__life_stop_if_closing(box);
  abx__box_wake(box);
}
