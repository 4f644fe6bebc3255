/* A box's handle, from abx_box_start() or abx_box_open() to its last event. */
#include "box/life.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "box/control/control.h"
#include "box/exec/main_command.h"
#include "box/parts/image.h"
#include "box/record.h"
#include "box/snapshot/fork.h"
#include "box/start_options.h"
#include "core/text.h"
#include "policy/load/load.h"

enum { DEFAULT_HANG_TIMEOUT_MS = 60000 };

uint64_t abx__life_hang_timeout(const abx_box *box) {
  const char *text = getenv("AGENTBOX_HANG_TIMEOUT_MS");
  int64_t ms = abx__json_int(box->options, "hang_timeout_ms", text ? strtoll(text, NULL, 10) : 0);
  return ms > 0 ? (uint64_t)ms : DEFAULT_HANG_TIMEOUT_MS;
}

static json_t *describe_state(const abx_box *box) {
  static const char *const names[] = {"starting", "running", "stopping", "stopped"};
  const abx__life *life = box->life;
  json_t *state = json_pack("{ss}", "state", names[box->state]);
  if (box->state != ABX__BOX_STOPPED) {
    json_object_set_new(state, "pid", json_integer(getpid()));
    bool up = life->vm && box->state == ABX__BOX_RUNNING;
    if (up) json_object_set_new(state, "machine", abx__vm_describe(life->vm));
    if (up) json_object_set_new(state, "resumed", json_boolean(box->resumed));
  } else if (life->previous) {
    json_object_update(state, life->previous);
  }
  return state;
}

json_t *abx__life_describe(const abx_box *box) {
  char log[PATH_MAX];
  const json_t *record = box->life->record;
  json_t *info = json_pack("{ss ss sO* sO*}", "name", box->name, "id", box->id, "created",
                           json_object_get(record, "created"), "settings", box->settings);
  json_t *source = json_object_get(record, "forked_from");
  if (source) json_object_set(info, "forked_from", source);
  if (box->project) json_object_set_new(info, "folder", abx__json_text(box->project));
  if (record && abx__record_log(box->ctx, record, log, NULL) == 0)
    json_object_set_new(info, "log", abx__json_text(log));
  if (box->state == ABX__BOX_RUNNING)
    json_object_set_new(info, "image", abx__box_describe_image(box));
  if (box->main_command) json_object_set_new(info, "main", abx__main_command_describe(box));
  if (box->life->removed) json_object_set_new(info, "removed", json_true());
  json_object_update_new(info, describe_state(box));
  return info;
}

static void note_ending(abx_box *box) {
  abx__life *life = box->life;
  const abx__error *error = life->broken.code ? &life->broken : &life->failure;
  json_decref(life->previous);
  life->previous = json_pack("{ss so*}", "ended", life->ended ? life->ended : "failed", "error",
                             error->code ? abx__json_text(error->text) : NULL);
  json_t *record = json_pack("{ss}", "event", "stop");
  json_object_update(record, life->previous);
  abx__audit_write(box->audit, "box", record);
}

void abx__life_set_state(abx_box *box, abx__box_state state) {
  abx__life *life = box->life;
  box->state = state;
  if (abx__claim_is_lost(box)) {
    abx__fail(&life->failure, ABX_ESTALE, "the box '%s' was removed by another process", box->name);
    life->ended = "failed";
    abx__life_wake(box);
  }
  if (state == ABX__BOX_STOPPED) note_ending(box);
  /* A start that was refused leaves a stored box as it was. */
  if (life->control) {
    json_t *stored = describe_state(box);
    abx__record_save_state(box->folder, stored);
    json_decref(stored);
  }
  if (state == ABX__BOX_STOPPED) abx__control_stop_listening(life->control);
  json_t *info = abx__life_describe(box);
  abx__box_emit(box, ABX_EVENT_STATE, 0, info);
  json_decref(info);
}

void abx__life_stop(abx_box *box, const char *why) {
  if (!box->life->ended) box->life->ended = why;
  box->life->wants_stop = true;
  abx__life_wake(box);
}

void abx__life_abandon(abx_box *box) {
  bool has_volumes = json_object_size(json_object_get(box->settings, "volumes")) ||
                     abx__json_bool(box->settings, "docker");
  box->life->hasty = box->rescue || !has_volumes;
  abx__life_stop(box, "stopped");
}

bool abx__life_was_used(const abx_box *box) {
  return box->life->fresh ? box->life->has_run : abx__json_bool(box->life->record, "used");
}

bool abx__life_is_up(const abx_box *box) {
  const abx__life *life = box->life;
  return box->state == ABX__BOX_RUNNING && !life->wants_stop && !life->failure.code;
}

void abx__life_replace_vm(abx_box *box, void (*between)(abx_box *box)) {
  abx__life *life = box->life;
  if (life->phase == ABX__PHASE_IDLE) {
    between(box);
    return;
  }
  life->restarts = abx__life_is_up(box);
  life->between = between;
  abx__life_wake(box);
}

void abx__box_hold(abx_box *box) { box->life->holds++; }

void abx__box_release(abx_box *box) {
  box->life->holds--;
  abx__life_wake(box);
}

/* Leaves the handle itself. */
static void empty_box(abx_box *box) {
  abx__life *life = box->life;
  abx__task_cancel(&life->task);
  abx__timer_free(life->claim_timer);
  abx__timer_free(life->step_limit);
  abx__timer_free(life->deadline);
  abx__claim_release(box);
  json_decref(life->record);
  json_decref(life->config);
  json_decref(life->previous);
  json_decref(box->options);
  json_decref(box->settings);
  free(box->folder);
  free(box->project);
  abx__ctx_release(box->ctx);
}

static void free_box(abx_box *box) {
  empty_box(box);
  free(box);
}

static int sweep(abx__job *job, void *ctx, abx__error *error) {
  (void)job, (void)error;
  abx__removed_sweep(ctx);
  return 0;
}

static void ignore_outcome(void *user, const abx__error *error) { (void)user, (void)error; }

static bool is_disposable(const abx_box *box) {
  const abx__life *life = box->life;
  return life->lock >= 0 && life->fresh && !life->removed && (!life->keep || !life->has_run);
}

static void destroy(abx_box *box) {
  abx__life *life = box->life;
  abx__control_close(life->control);
  life->control = NULL;
  abx__remote_close(box);
  size_t count = 0;
  while (abx__parts[count]) count++;
  while (count--) {
    if (abx__parts[count]->close) abx__parts[count]->close(box);
  }
  abx__plan_free(&box->plan);
  if (box->policy) abx__policy_free(box->policy);
  abx__audit_close(box->audit);
  if (is_disposable(box) && abx__claim_retire(box, ABX__WORTH_NOTHING, NULL) == 0)
    abx__job_start(box->ctx, &(abx__job_spec){sweep, ignore_outcome, NULL, box->ctx}, NULL, NULL);
  abx__listener_close(box);
  empty_box(box);
}

static void give_up(abx_box *box, const abx__error *error) {
  abx__life *life = box->life;
  life->broken = *error;
  life->phase = ABX__PHASE_IDLE;
  if (life->starts) abx__life_set_state(box, ABX__BOX_STOPPED);
}

static void find_box(abx_box *box) {
  abx__life *life = box->life;
  abx__error error;
  if (box->remote) return;
  if (life->starts && life->wants_stop)
    abx__fail(&error, ABX_ECANCELED, "the box was stopped before it had started");
  else if ((life->starts ? abx__claim_to_start : abx__claim_to_open)(box, &error) == 0)
    return;
  if (error.code != ABX_EAGAIN) give_up(box, &error);
}

static void load(abx_box *box) {
  abx__error error;
  int rc = abx__fork_arrive(box, &error);
  /* Others see a box as starting only while its socket answers. */
  if (rc == ABX_EAGAIN && !box->life->control) abx__control_start(box, &box->life->control, NULL);
  if (rc < 0 && rc != ABX_EAGAIN) give_up(box, &error);
  if (rc < 0) return;
  box->life->phase = ABX__PHASE_LOADING;
  box->life->busy = true;
  abx__claim_load(box);
}

/* A fork that was asked for before the close still gets its copy. */
static void stop_if_closing(abx_box *box) {
  const abx__life *life = box->life;
  if (!life->closing || life->forks || !life->starts || box->rescue ||
      box->state == ABX__BOX_STOPPED || life->stops_for_close)
    return;
  box->life->stops_for_close = true;
  if (life->fresh && !life->keep && !abx__json_bool(box->options, "sync")) abx__life_abandon(box);
  abx__life_stop(box, "stopped");
}

static void take_step(abx_box *box) {
  abx__life *life = box->life;
  bool needed = life->holds || !life->closing;
  if (life->phase == ABX__PHASE_AWAY && (needed || life->starts)) find_box(box);
  if (life->wants_stop || life->broken.code) abx__fork_cancel(box);
  if (life->phase == ABX__PHASE_CLAIMED) load(box);
  if (life->phase == ABX__PHASE_LOADING && !life->busy) {
    life->phase = ABX__PHASE_IDLE;
    life->wants_vm = life->starts;
    if (life->failure.code) give_up(box, &life->failure);
  }
  if (life->phase == ABX__PHASE_IDLE && life->wants_vm && !life->broken.code) abx__run_begin(box);
  if (life->phase > ABX__PHASE_IDLE) {
    if (box->rescue && !needed) life->wants_stop = true;
    abx__run_advance(box);
  }
}

static void advance(void *user) {
  abx_box *box = user;
  abx__life *life = box->life;
  stop_if_closing(box);
  /* A handle whose owner has gone takes the box over only when something is asked of it. */
  if (life->phase != ABX__PHASE_AWAY || life->starts || life->waiting.count || life->seeks)
    take_step(box);
  abx__box_serve_waiting(box);
  bool at_rest = life->phase == ABX__PHASE_AWAY || life->phase == ABX__PHASE_IDLE;
  if (life->closing && at_rest && !life->holds) destroy(box);
}

void abx__life_wake(abx_box *box) { abx__defer(box->ctx, &box->life->task, advance, box); }

static void on_claim_timer(void *box) { abx__life_wake(box); }
static void on_deadline(void *box) { abx__life_stop(box, "deadline"); }

static void on_step_limit(void *box) {
  abx__error error;
  abx__fail(&error, ABX_EGUEST, "the guest took too long to start or stop, so the box was ended");
  abx__box_fail(box, &error);
}

static abx_box *new_box(abx_ctx *ctx, const json_t *options) {
  struct {
    abx_box box;
    abx__life life;
  } *both = calloc(1, sizeof *both);
  if (!both) return NULL;
  abx_box *box = &both->box;
  abx__life *life = box->life = &both->life;
  abx__ctx_hold(box->ctx = ctx);
  box->frames = life->lock = -1;
  box->options = json_is_object(options) ? json_deep_copy(options) : json_object();
  box->listener = abx__listener_new(ctx);
  life->claim_timer = abx__timer_new(ctx, on_claim_timer, box);
  life->step_limit = abx__timer_new(ctx, on_step_limit, box);
  life->deadline = abx__timer_new(ctx, on_deadline, box);
  if (box->options && box->listener && life->claim_timer && life->step_limit && life->deadline)
    return box;
  free(box->listener);
  free_box(box);
  return NULL;
}

static int hand_over(abx_box *box, int rc, abx_box **out) {
  if (rc < 0 && rc != ABX_EAGAIN) {
    free(box->listener);
    free_box(box);
    return rc;
  }
  box->ctx->user_handles++;
  abx__life_wake(box);
  *out = box;
  return 0;
}

static int clear_out(abx_ctx *ctx, abx_box **out) {
  if (out) *out = NULL;
  if (ctx && out) return 0;
  abx__fail(ctx ? &ctx->error : NULL, ABX_EINVAL, "'out' must not be NULL");
  return ABX_EINVAL;
}

/* `source` is NULL unless it is to be a fork. */
static int start(abx_ctx *ctx, abx_box *source, const abx_config *config, const abx_value *options,
                 abx_box **out) {
  ABX__TRY(clear_out(ctx, out));
  abx__error *error = &ctx->error;
  if (source && source->life->closing)
    return abx__fail(error, ABX_ESTALE, "the box '%s' has been closed", source->name);
  ABX__TRY(abx__config_check_built(config, error));
  ABX__TRY(
      abx__json_check(abx__json_of(options), source ? ABX__FORK_SHAPE : ABX__START_SHAPE, error));
  const char *name = abx__json_string(abx__json_of(options), "name");
  if (name) ABX__TRY(abx__name_check(name, error));
  if (!name && !config && !source)
    return abx__fail(error, ABX_EINVAL, "give a configuration or a name");

  abx_box *box = new_box(ctx, abx__json_of(options));
  if (!box) return abx__fail_memory(error);
  abx__life *life = box->life;
  json_t *keep = json_object_get(box->options, "keep");
  life->starts = true;
  life->keep = keep ? json_is_true(keep) : name != NULL;
  life->config = config ? json_deep_copy(abx__config_document(config)) : NULL;
  int rc = config && !life->config ? abx__fail_memory(error) : 0;
  if (rc == 0 && source) rc = abx__fork_plan(box, source, error);
  if (rc == 0) rc = abx__claim_to_start(box, error);
  if (rc < 0 && rc != ABX_EAGAIN)
    abx__fork_free(box);
  else if (source)
    abx__fork_begin(box, source);
  return hand_over(box, rc, out);
}

int32_t abx_box_start(abx_ctx *ctx, const abx_config *config, const abx_value *options,
                      abx_box **out) {
  return start(ctx, NULL, config, options, out);
}

int32_t abx_box_fork(abx_box *box, const abx_config *config, const abx_value *options,
                     abx_box **out) {
  return start(box ? box->ctx : NULL, box, config, options, out);
}

int32_t abx_box_open(abx_ctx *ctx, const char *name, abx_box **out) {
  ABX__TRY(clear_out(ctx, out));
  ABX__TRY(abx__name_check(name ? name : "", &ctx->error));
  abx_box *box = new_box(ctx, NULL);
  if (!box) return abx__fail_memory(&ctx->error);
  snprintf(box->name, sizeof box->name, "%s", name);
  box->state = ABX__BOX_STOPPED;
  return hand_over(box, abx__claim_to_open(box, &ctx->error), out);
}

const char *abx_box_name(const abx_box *box) { return box ? box->name : ""; }

void abx_box_close(abx_box *box) {
  if (!box || box->life->closing) return;
  abx__life *life = box->life;
  life->closing = true;
  box->ctx->user_handles--;
  stop_if_closing(box);
  abx__life_wake(box);
}
