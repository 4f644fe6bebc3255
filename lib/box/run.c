/* Does the work of each phase of one VM, from preparing it to detaching the parts when it is
 * gone. */
#include "box/life.h"
#include "core/fs.h"

/* A guest that answers heartbeats can still stall a step. Freezing a large workspace is one. */
enum { ATTACH_LIMIT_IN_HANGS = 3, STOP_LIMIT_IN_HANGS = 30, SERVICE_LIMIT_IN_HANGS = 3 };

bool abx__part_applies(const abx__part *part, const abx_box *box) {
  return (part->purposes & box->purpose) != 0;
}

/* ---- Steps ---- */

void abx__box_limit_step(abx_box *box, uint64_t ms) {
  if (ms)
    abx__timer_start(box->life->step.limit, ms);
  else
    abx__timer_stop(box->life->step.limit);
}

static void begin_step(abx_box *box, uint64_t limit_in_hangs) {
  box->life->step.is_pending = true;
  abx__box_limit_step(box, limit_in_hangs * abx__box_hang_timeout(box));
}

static bool stops_in_order(abx__phase phase) {
  return phase == ABX__PHASE_QUIESCING || phase == ABX__PHASE_STOPPING ||
         phase == ABX__PHASE_FLUSHING;
}

void abx__box_step_done(abx_box *box, const abx__error *error) {
  abx__life *life = box->life;
  life->step.is_pending = false;
  abx__box_limit_step(box, 0);
  /* What goes wrong in one step of a stop must not cost the flush. */
  if (error && stops_in_order(life->phase) && !life->failure.code)
    abx__box_notice(box, "stop", "%s", error->text);
  else if (error)
    abx__box_fail(box, error);
  abx__box_wake(box);
}

typedef void (*part_step)(abx_box *box);

/* Begins the step of the next part that has one in this phase. */
static abx__trigger step_next_part(abx_box *box, part_step (*step_of)(const abx__part *part),
                                   uint64_t limit_in_hangs) {
  size_t *next = &box->life->step.next_part;
  while (box->wiring->parts[*next]) {
    const abx__part *part = box->wiring->parts[(*next)++];
    if (!step_of(part) || !abx__part_applies(part, box)) continue;
    begin_step(box, limit_in_hangs);
    step_of(part)(box);
    return ABX__ON_NOTHING;
  }
  return ABX__ON_DONE;
}

/* ---- Preparing ---- */

static void report(void *box, uint32_t kind, json_t *value) { abx__box_emit(box, kind, 0, value); }

static int prepare_parts(abx__job *job, void *user, abx__error *error) {
  abx_box *box = user;
  ABX__EACH_PART(part, box) {
    if (abx__job_cancelled(job)) return abx__fail(error, ABX_ECANCELED, "the start was cancelled");
    box->life->prepared++;
    if (part->prepare && abx__part_applies(part, box)) ABX__TRY(part->prepare(box, job, error));
    if (box->life->starts_over) return 0;
  }
  return box->purpose == ABX__FOR_RESCUE ? 0 : abx__claim_commit(box, error);
}

static void on_prepared(void *user, const abx__error *error) {
  abx_box *box = user;
  box->life->job = NULL;
  abx__box_step_done(box, box->life->end_request ? NULL : error);
}

void abx__run_enter_preparing(abx_box *box) {
  abx__life *life = box->life;
  abx__error error;
  /* The stop that was asked of the box does not apply to its rescue VM. */
  if (box->purpose == ABX__FOR_RESCUE) life->end_request = ABX__END_NOT_ASKED;
  life->failure = (abx__error){0};
  life->starts_over = false;
  ABX__EACH_PART(part, box) {
    if (part->before_vm && abx__part_applies(part, box)) part->before_vm(box);
  }
  begin_step(box, 0);
  abx__job_spec spec = {prepare_parts, on_prepared, report, box};
  if (abx__plan_reset(&box->plan, &error) < 0 ||
      abx__job_start(box->ctx, &spec, &life->job, &error) < 0)
    abx__box_step_done(box, &error);
}

/* ---- Booting ---- */

static void on_link_failed(void *user, const abx__error *cause) {
  abx_box *box = user;
  abx__error error;
  /* The VM is ending, and will say why. If it does not, the heartbeat ends the box. */
  if (cause->code == ABX_ESTALE && box->vm) return;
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
  box->resumed = abx__vm_resumed(box->vm);
  box->link = abx__link_new(box->ctx, channel, &events, box);
  int rc = box->link ? abx__heartbeat_start(box, &error) : abx__fail_memory(&error);
  if (rc < 0) abx__box_fail(box, &error);
  abx__box_wake(box);
}

static void on_vm_ended(void *user, const abx__error *error) {
  static const abx__error vanished = {ABX_EGUEST, "the VM ended by itself"};
  abx_box *box = user;
  box->vm = NULL;
  abx__box_fail(box, error ? error : &vanished);
  abx__box_wake(box);
}

void abx__run_enter_booting(abx_box *box) {
  static const abx__vm_events events = {on_vm_ready, on_vm_ended, report};
  abx__error error;
  abx__vm_spec spec = {
      .vmm = box->options.vmm,
      .accel = box->options.accel,
      .boot = &box->plan.boot,
      .folder = box->folder,
      .cpus = box->settings.cpus,
      .memory = box->settings.memory,
      .disks = box->plan.disks,
      .disk_count = box->plan.disk_count,
      .writes_little = box->purpose == ABX__FOR_RESCUE,
      .captured = box->plan.captured,
  };
  if (abx__vm_start(box->ctx, &spec, &events, box, &box->vm, &error) < 0)
    abx__box_fail(box, &error);
}

abx__trigger abx__run_resume_booting(abx_box *box) {
  return box->link ? ABX__ON_DONE : ABX__ON_NOTHING;
}

/* ---- With the guest's agent up ---- */

static part_step attach_of(const abx__part *part) { return part->attach; }
static part_step set_up_of(const abx__part *part) { return part->set_up; }
static part_step stopping_of(const abx__part *part) { return part->stopping; }

abx__trigger abx__run_resume_attaching(abx_box *box) {
  return step_next_part(box, attach_of, ATTACH_LIMIT_IN_HANGS);
}

abx__trigger abx__run_resume_setting_up(abx_box *box) { return step_next_part(box, set_up_of, 0); }

void abx__run_enter_running(abx_box *box) {
  if (box->purpose == ABX__FOR_RESCUE) return;
  box->has_run = true;
  int64_t timeout = box->settings.timeout_ms;
  if (timeout > 0) abx__timer_start(box->life->deadline, (uint64_t)timeout);
}

static void on_service_done(void *box, const abx__error *error) { abx__box_step_done(box, error); }

static void ask_guest(abx_box *box, const char *service) {
  abx__error error;
  abx__rpc_spec spec = {.service = service, .done = on_service_done, .user = box};
  begin_step(box, SERVICE_LIMIT_IN_HANGS);
  if (abx__rpc_start(box->link, &spec, NULL, &error) < 0) abx__box_step_done(box, &error);
}

void abx__run_enter_quiescing(abx_box *box) { ask_guest(box, "quiesce"); }

abx__trigger abx__run_resume_stopping(abx_box *box) {
  return step_next_part(box, stopping_of, STOP_LIMIT_IN_HANGS);
}

void abx__run_enter_flushing(abx_box *box) { ask_guest(box, "flush"); }

/* ---- Killing ---- */

/* This ends whatever step was waiting for the guest. */
static void drop_link(abx_box *box) {
  abx__link_free(box->link, abx__box_failure(box));
  box->link = NULL;
  abx__heartbeat_free(box->life->heartbeat);
  box->life->heartbeat = NULL;
  abx__close(&box->frames);
}

void abx__run_kill(abx_box *box) {
  abx__job_cancel(box->life->job);
  if (box->vm) abx__vm_kill(box->vm);
  drop_link(box);
}

abx__trigger abx__run_resume_killing(abx_box *box) {
  abx__life *life = box->life;
  drop_link(box); /* in case the VM became ready after it was killed */
  if (box->vm) return ABX__ON_NOTHING;
  abx__timer_stop(life->deadline);
  while (life->prepared) {
    const abx__part *part = box->wiring->parts[--life->prepared];
    if (part->detach && abx__part_applies(part, box)) part->detach(box);
  }
  ABX__EACH_PART(part, box) {
    if (part->after_vm && abx__part_applies(part, box)) part->after_vm(box);
  }
  box->resumed = false;
  return ABX__ON_DONE;
}
