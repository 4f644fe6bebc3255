/* One VM of a box: prepare, boot, attach, stop and detach. */
#include <stdlib.h>
#include <unistd.h>

#include "box/life.h"
#include "box/parts/setup.h"
#include "box/parts/volumes.h"
#include "box/snapshot/resume.h"
#include "core/fs.h"

/* A guest that answers heartbeats can still stall a step. Freezing a large workspace is one. */
enum { ATTACH_LIMIT_IN_HANGS = 3, STOP_LIMIT_IN_HANGS = 30, FLUSH_LIMIT_IN_HANGS = 3 };

void abx__box_fail(abx_box *box, const abx__error *error) {
  abx__life *life = box->life;
  if (life->failure.code || life->killed || life->phase == ABX__PHASE_IDLE) return;
  life->failure = *error;
  if (!life->ended) life->ended = "failed";
  abx__life_wake(box);
}

void abx__box_step_done(abx_box *box, const abx__error *error) {
  abx__life *life = box->life;
  life->busy = false;
  abx__timer_stop(life->step_limit);
  /* What goes wrong in one step of a stop must not cost the flush. */
  if (error && life->phase == ABX__PHASE_STOPPING && !life->failure.code)
    abx__box_notice(box, "stop", "%s", error->text);
  else if (error)
    abx__box_fail(box, error);
  abx__life_wake(box);
}

static void report(void *box, uint32_t kind, json_t *value) { abx__box_emit(box, kind, 0, value); }

static int prepare_parts(abx__job *job, void *user, abx__error *error) {
  abx_box *box = user;
  for (const abx__part *const *part = abx__parts; *part; part++) {
    if (abx__job_cancelled(job)) return abx__fail(error, ABX_ECANCELED, "the start was cancelled");
    box->life->prepared++;
    if ((*part)->prepare) ABX__TRY((*part)->prepare(box, job, error));
    if (abx__setup_is_over(box)) return 0;
  }
  return box->rescue ? 0 : abx__claim_commit(box, error);
}

static void on_prepared(void *user, const abx__error *error) {
  abx_box *box = user;
  box->life->job = NULL;
  abx__box_step_done(box, error && !box->life->wants_stop ? error : NULL);
}

void abx__run_begin(abx_box *box) {
  abx__life *life = box->life;
  abx__error error;
  box->rescue = box->state == ABX__BOX_STOPPED;
  if (box->rescue) life->wants_stop = life->hasty = false;
  abx__setup_begin(box);
  life->phase = ABX__PHASE_PREPARING;
  life->failure = (abx__error){0};
  life->wants_vm = life->killed = false;
  life->prepared = 0;
  life->busy = true;
  abx__job_spec spec = {prepare_parts, on_prepared, report, box};
  if (abx__plan_reset(&box->plan, &error) < 0 ||
      abx__job_start(box->ctx, &spec, &life->job, &error) < 0)
    abx__box_step_done(box, &error);
}

static void drop_link(abx_box *box) {
  abx__life *life = box->life;
  abx__link_free(box->link, life->failure.code ? &life->failure : NULL);
  box->link = NULL;
  abx__heartbeat_free(life->heartbeat);
  life->heartbeat = NULL;
  abx__close(&box->frames);
}

static void on_link_failed(void *user, const abx__error *cause) {
  abx_box *box = user;
  abx__error error;
  /* The VM is ending, and will say why. If it does not, the heartbeat ends the box. */
  if (cause->code == ABX_ESTALE && box->life->vm) return;
  if (cause->code == ABX_ENOMEM)
    abx__fail(&error, ABX_ENOMEM, "the host ran out of memory, so the box was ended");
  else
    abx__fail(&error, ABX_EGUEST, "the guest broke the protocol (%s), so the box was ended",
              cause->text);
  abx__box_fail(box, &error);
}

static void on_vm_ready(void *user, int channel, int frames) {
  static const abx__link_events events = {.failed = on_link_failed, .distrust = true};
  abx_box *box = user;
  abx__error error;
  box->frames = frames;
  box->resumed = abx__vm_resumed(box->life->vm);
  box->link = abx__link_new(box->ctx, channel, &events, box);
  int rc = box->link ? abx__heartbeat_start(box, &error) : abx__fail_memory(&error);
  if (rc < 0) abx__box_fail(box, &error);
  abx__life_wake(box);
}

static void on_vm_ended(void *user, const abx__error *error) {
  static const abx__error vanished = {ABX_EGUEST, "the VM ended by itself"};
  abx_box *box = user;
  box->life->vm = NULL;
  abx__box_fail(box, error ? error : &vanished);
  abx__life_wake(box);
}

static void boot(abx_box *box) {
  static const abx__vm_events events = {on_vm_ready, on_vm_ended, report};
  abx__error error;
  abx__vm_spec spec = {
      .vmm = abx__json_string(box->options, "vmm"),
      .accel = abx__json_string(box->options, "accel"),
      .boot = &box->plan.boot,
      .folder = box->folder,
      .cpus = (uint32_t)abx__json_int(box->settings, "cpus", 1),
      .memory = (uint64_t)abx__json_int(box->settings, "memory", INT64_C(1) << 30),
      .disks = box->plan.disks,
      .disk_count = box->plan.disk_count,
      .writes_little = box->rescue,
      .captured = box->resume && box->resume->captured.memory >= 0 ? &box->resume->captured : NULL,
  };
  box->life->phase = ABX__PHASE_BOOTING;
  if (abx__vm_start(box->ctx, &spec, &events, box, &box->life->vm, &error) < 0)
    abx__box_fail(box, &error);
}

static void begin_step(abx_box *box, uint64_t limit_in_hangs) {
  box->life->busy = true;
  abx__timer_start(box->life->step_limit, limit_in_hangs * abx__life_hang_timeout(box));
}

static void attach_next(abx_box *box) {
  abx__life *life = box->life;
  while (abx__parts[life->step] && !abx__parts[life->step]->attach) life->step++;
  if (abx__parts[life->step]) {
    begin_step(box, ATTACH_LIMIT_IN_HANGS);
    abx__parts[life->step++]->attach(box);
    return;
  }
  if (abx__setup_run(box)) return;
  life->phase = ABX__PHASE_UP;
  abx__life_wake(box);
  if (box->rescue) return;
  life->has_run = true;
  json_t *record = json_pack("{ss}", "event", "ready");
  json_object_update_new(record, abx__vm_describe(life->vm));
  abx__audit_write(box->audit, "box", record);
  int64_t timeout = abx__json_int(box->settings, "timeout", 0);
  if (timeout > 0) abx__timer_start(life->deadline, (uint64_t)timeout);
  abx__life_set_state(box, ABX__BOX_RUNNING);
}

static void on_service_done(void *box, const abx__error *error) { abx__box_step_done(box, error); }

static void ask_guest(abx_box *box, const char *service) {
  abx__error error;
  abx__talk_spec spec = {.service = service, .done = on_service_done, .user = box};
  begin_step(box, FLUSH_LIMIT_IN_HANGS);
  if (abx__talk_start(box->link, &spec, NULL, &error) < 0) abx__box_step_done(box, &error);
}

static void begin_stop(abx_box *box) {
  box->life->phase = ABX__PHASE_STOPPING;
  box->life->step = 0;
  box->life->flushed = false;
  if (!box->rescue) abx__life_set_state(box, ABX__BOX_STOPPING);
  ask_guest(box, "quiesce");
}

static void stop_next(abx_box *box) {
  abx__life *life = box->life;
  while (abx__parts[life->step] && !abx__parts[life->step]->stopping) life->step++;
  if (abx__parts[life->step]) {
    begin_step(box, STOP_LIMIT_IN_HANGS);
    abx__parts[life->step++]->stopping(box);
  } else if (!life->flushed) {
    life->flushed = true;
    ask_guest(box, "flush");
  } else {
    life->phase = ABX__PHASE_KILLING;
    abx__life_wake(box);
  }
}

/* Whether the VM was only there to get the box ready, and another is to take its place. */
static bool has_served(const abx_box *box) {
  return abx__setup_is_over(box) || abx__volumes_were_merged(box);
}

/* Closing the link ends whatever step was waiting for the guest. */
static void tear_down(abx_box *box) {
  abx__life *life = box->life;
  life->phase = ABX__PHASE_KILLING;
  bool goes_on = !life->failure.code && !life->wants_stop && (life->restarts || has_served(box));
  life->restarts &= goes_on;
  life->delays_stop = false;
  if (goes_on && box->state == ABX__BOX_RUNNING) abx__life_set_state(box, ABX__BOX_STARTING);
  if (box->state < ABX__BOX_STOPPING && !goes_on) abx__life_set_state(box, ABX__BOX_STOPPING);
  abx__job_cancel(life->job);
  if (life->vm && !life->killed) abx__vm_kill(life->vm);
  life->killed = true;
  drop_link(box);
  if (!goes_on) abx__process_give_up(box);
  if (life->vm || life->busy) return;

  abx__timer_stop(life->deadline);
  while (life->prepared) {
    const abx__part *part = abx__parts[--life->prepared];
    if (part->detach) part->detach(box);
  }
  abx__setup_end(box);
  life->phase = ABX__PHASE_IDLE;
  life->wants_vm |= goes_on;
  if (!box->rescue && !goes_on) abx__life_set_state(box, ABX__BOX_STOPPED);
  if (life->wants_vm) abx__life_wake(box);
  void (*between)(abx_box * box) = life->between;
  life->between = NULL;
  life->restarts = box->resumed = false;
  if (between) between(box);
}

void abx__run_advance(abx_box *box) {
  abx__life *life = box->life;
  bool cut_short = life->wants_stop && (life->hasty || life->phase < ABX__PHASE_UP);
  bool is_over = life->between || (!life->busy && has_served(box));
  if (life->failure.code || cut_short || is_over || life->phase == ABX__PHASE_KILLING) {
    tear_down(box);
  } else if (life->busy) {
    return;
  } else if (life->phase == ABX__PHASE_PREPARING) {
    boot(box);
  } else if (life->phase == ABX__PHASE_BOOTING && box->link) {
    life->phase = ABX__PHASE_ATTACHING;
    life->step = 0;
    attach_next(box);
  } else if (life->phase == ABX__PHASE_ATTACHING) {
    attach_next(box);
  } else if (life->phase == ABX__PHASE_UP && life->wants_stop && !life->delays_stop) {
    begin_stop(box);
  } else if (life->phase == ABX__PHASE_STOPPING) {
    stop_next(box);
  }
}
