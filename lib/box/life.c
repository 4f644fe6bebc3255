/* Drives a box through the state machine of phases.c, and takes the requests that steer it. */
#include "box/life.h"

#include <stdlib.h>

#include "box/control/control.h"

/* ---- What each phase does ---- */

static void give_up_parts(abx_box *box) {
  ABX__EACH_PART(part, box) {
    if (part->give_up) part->give_up(box);
  }
}

abx__trigger abx__life_break(abx_box *box, const abx__error *error) {
  box->life->broken = *error;
  return ABX__ON_FAILURE;
}

static bool is_needed(const abx_box *box) { return box->life->holds || !box->closing; }

static abx__trigger resume_claiming(abx_box *box) {
  static const abx__error stopped = {ABX_ECANCELED, "the box was stopped before it had started"};
  const abx__life *life = box->life;
  abx__error error;
  if (box->origin == ABX__OPENED) {
    /* A handle whose owner has gone takes the box over only when something is asked of it. */
    bool wanted = life->phase == ABX__PHASE_WAITING ? is_needed(box) : life->waiting.count > 0;
    if (box->remote || !wanted) return ABX__ON_NOTHING;
  } else if (life->end_request) {
    return abx__life_break(box, &stopped);
  }
  return abx__claim_outcome(box, abx__claim_try(box, &error), &error);
}

static int receive_state(abx_box *box, abx__error *error) {
  ABX__EACH_PART(part, box) {
    if (part->receive) ABX__TRY(part->receive(box, error));
  }
  return 0;
}

static abx__trigger resume_claimed(abx_box *box) {
  abx__life *life = box->life;
  abx__error error;
  if (life->broken.code) return ABX__ON_FAILURE; /* its record is damaged */
  if (life->end_request) give_up_parts(box);
  int rc = receive_state(box, &error);
  if (rc != ABX_EAGAIN) return rc < 0 ? abx__life_break(box, &error) : ABX__ON_DONE;
  /* Others see a box as starting only while its socket answers. */
  if (!life->control) abx__control_start(box, &life->control, NULL);
  return ABX__ON_NOTHING;
}

static abx__trigger resume_loading(abx_box *box) {
  if (box->life->failure.code) return abx__life_break(box, &box->life->failure);
  return box->origin == ABX__OPENED ? ABX__ON_DONE : ABX__ON_START;
}

/* Any later VM of this handle can only be a rescue VM. */
static void enter_stopped(abx_box *box) {
  void (*between)(abx_box *) = box->life->between;
  box->life->between = NULL;
  box->purpose = ABX__FOR_RESCUE;
  if (between) between(box);
}

static void enter_killing(abx_box *box) {
  abx__run_kill(box);
  give_up_parts(box);
}

static abx__trigger resume_replacing(abx_box *box) {
  if (abx__run_resume_killing(box) != ABX__ON_DONE) return ABX__ON_NOTHING;
  void (*between)(abx_box *) = box->life->between;
  box->life->between = NULL;
  if (between) between(box);
  return ABX__ON_DONE;
}

/* For a phase whose only work is the step that it began on entry. */
static abx__trigger be_done(abx_box *box) {
  (void)box;
  return ABX__ON_DONE;
}

static const struct {
  void (*enter)(abx_box *box);
  abx__trigger (*resume)(abx_box *box);
} actions[ABX__PHASES] = {
    [ABX__PHASE_UNCLAIMED] = {NULL, resume_claiming},
    [ABX__PHASE_WAITING] = {NULL, resume_claiming},
    [ABX__PHASE_CLAIMED] = {NULL, resume_claimed},
    [ABX__PHASE_LOADING] = {abx__load_begin, resume_loading},
    [ABX__PHASE_BROKEN] = {give_up_parts, NULL},
    [ABX__PHASE_STOPPED] = {enter_stopped, NULL},
    [ABX__PHASE_PREPARING] = {abx__run_enter_preparing, be_done},
    [ABX__PHASE_BOOTING] = {abx__run_enter_booting, abx__run_resume_booting},
    [ABX__PHASE_ATTACHING] = {NULL, abx__run_resume_attaching},
    [ABX__PHASE_SETTING_UP] = {NULL, abx__run_resume_setting_up},
    [ABX__PHASE_RUNNING] = {abx__run_enter_running, NULL},
    [ABX__PHASE_QUIESCING] = {abx__run_enter_quiescing, be_done},
    [ABX__PHASE_STOPPING] = {NULL, abx__run_resume_stopping},
    [ABX__PHASE_FLUSHING] = {abx__run_enter_flushing, be_done},
    [ABX__PHASE_KILLING] = {enter_killing, abx__run_resume_killing},
    [ABX__PHASE_REPLACING] = {abx__run_kill, resume_replacing},
};

/* ---- The driver ---- */

bool abx__life_move(abx_box *box, abx__trigger trigger) {
  abx__life *life = box->life;
  abx__phase next = abx__phase_after(life->phase, trigger);
  if (next == ABX__PHASE_NONE) return false;
  abx__box_state before = box->state;
  life->phase = next;
  life->step.next_part = 0;
  box->state = abx__phase_state(next, box->purpose);
  if (box->state != before) abx__life_announce(box);
  if (actions[next].enter) actions[next].enter(box);
  abx__box_wake(box);
  return true;
}

/* The most pressing of what has happened to the VM or been asked of it. */
static abx__trigger interruption(const abx_box *box) {
  const abx__life *life = box->life;
  if (!abx__phase_has_vm(life->phase)) return ABX__ON_NOTHING;
  if (life->failure.code) return ABX__ON_FAILURE;
  if (life->between) return abx__box_restarts(box) ? ABX__ON_REPLACE : ABX__ON_KILL;
  if (life->end_request == ABX__END_AT_ONCE) return ABX__ON_KILL;
  if (life->end_request == ABX__END_IN_ORDER) {
    bool is_delayed = life->phase == ABX__PHASE_RUNNING && life->inhibits & ABX__INHIBIT_STOP;
    return is_delayed ? ABX__ON_NOTHING : ABX__ON_STOP;
  }
  return !life->step.is_pending && life->starts_over ? ABX__ON_REPLACE : ABX__ON_NOTHING;
}

static void take_transition(abx_box *box) {
  const abx__life *life = box->life;
  if (abx__life_move(box, interruption(box)) || life->step.is_pending) return;
  if (actions[life->phase].resume) abx__life_move(box, actions[life->phase].resume(box));
}

static bool is_at_rest(abx__phase phase) {
  return !abx__phase_has_vm(phase) && phase != ABX__PHASE_CLAIMED && phase != ABX__PHASE_LOADING;
}

static void advance(void *user) {
  abx_box *box = user;
  abx__life_stop_if_closing(box);
  take_transition(box);
  abx__calls_serve_waiting(box);
  if (!is_needed(box) && is_at_rest(box->life->phase)) abx__life_destroy(box);
}

void abx__box_wake(abx_box *box) { abx__defer(box->ctx, &box->life->task, advance, box); }

/* ---- Requests ---- */

static void request_end(abx_box *box, abx__end_request how) {
  if (how <= box->life->end_request) return;
  box->life->end_request = how;
  abx__box_wake(box);
}

void abx__box_stop(abx_box *box, const char *why) {
  if (!box->ended) box->ended = why;
  request_end(box, ABX__END_IN_ORDER);
}

/* Volumes outlive the box, so they need the orderly stop. */
void abx__life_abandon(abx_box *box) {
  bool has_volumes = box->settings.volumes.count || box->settings.docker;
  abx__box_stop(box, "stopped");
  if (box->purpose == ABX__FOR_RESCUE || !has_volumes) request_end(box, ABX__END_AT_ONCE);
}

void abx__life_stop_if_closing(abx_box *box) {
  if (box->purpose == ABX__FOR_RESCUE) {
    if (abx__box_has_vm(box) && !is_needed(box)) request_end(box, ABX__END_IN_ORDER);
    return;
  }
  /* A fork that was asked for before the close still gets its copy. */
  if (!box->closing || box->forks_under_way || box->state == ABX__BOX_STOPPED) return;
  if (box->fresh && !box->keep && !box->options.sync)
    abx__life_abandon(box);
  else
    abx__box_stop(box, "stopped");
}

void abx__box_fail(abx_box *box, const abx__error *error) {
  abx__life *life = box->life;
  bool is_over = life->phase == ABX__PHASE_STOPPED || life->phase == ABX__PHASE_BROKEN;
  if (life->failure.code || is_over || abx__box_is_killed(box)) return;
  life->failure = *error;
  if (!box->ended) box->ended = "failed";
  abx__box_wake(box);
}

void abx__box_replace_vm(abx_box *box, void (*between)(abx_box *box)) {
  if (!abx__box_has_vm(box)) {
    between(box);
    return;
  }
  box->life->between = between;
  abx__box_wake(box);
}

void abx__box_start_over(abx_box *box) { box->life->starts_over = true; }

void abx__box_inhibit(abx_box *box, unsigned what, bool on) {
  unsigned before = box->life->inhibits;
  box->life->inhibits = on ? before | what : before & ~what;
  if (box->life->inhibits != before) abx__box_wake(box);
}

void abx__box_note_evicted(abx_box *box) {
  abx__life *life = box->life;
  if (life->phase != ABX__PHASE_UNCLAIMED && life->phase != ABX__PHASE_WAITING) return;
  abx__remote_close(box);
  abx__fail(&life->broken, ABX_ENOENT, "the box '%s' has been removed", box->name);
  abx__life_move(box, ABX__ON_FAILURE);
}

void abx__box_hold(abx_box *box) { box->life->holds++; }

void abx__box_release(abx_box *box) {
  box->life->holds--;
  abx__box_wake(box);
}

/* ---- Questions ---- */

bool abx__box_is_open(const abx_box *box) {
  return abx__phase_takes_calls(box->life->phase) && box->life->phase != ABX__PHASE_BROKEN;
}

bool abx__box_has_vm(const abx_box *box) { return abx__phase_has_vm(box->life->phase); }

bool abx__box_is_up(const abx_box *box) {
  return box->state == ABX__BOX_RUNNING && !box->life->end_request && !box->life->failure.code;
}

bool abx__box_is_killed(const abx_box *box) {
  return box->life->phase == ABX__PHASE_KILLING || box->life->phase == ABX__PHASE_REPLACING;
}

bool abx__box_restarts(const abx_box *box) {
  const abx__life *life = box->life;
  return life->between && box->purpose != ABX__FOR_RESCUE && !life->end_request &&
         !life->failure.code;
}

bool abx__box_is_inhibited(const abx_box *box, abx__inhibit what) {
  return (box->life->inhibits & what) != 0;
}

bool abx__box_was_used(const abx_box *box) {
  return box->fresh ? box->has_run : abx__json_bool(box->record, "used");
}

const abx__error *abx__box_failure(const abx_box *box) {
  return box->life->failure.code ? &box->life->failure : NULL;
}

uint64_t abx__box_hang_timeout(const abx_box *box) {
  return (uint64_t)box->options.hang_timeout_ms;
}
