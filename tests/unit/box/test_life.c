/* Tests the life cycle of a box, on fake parts: every transition, and a failure at every step. */
#include <unistd.h>

#include "box/record.h"
#include "box/snapshot/staging.h"
#include "support/fake_box.h"

#define assert_trace(buf, expected) \
  assert_string_equal((buf).len ? (const char *)(buf).data : "", expected)

#define BOOTS "preparing booting attaching setting-up running "
#define STOPS "quiescing stopping flushing killing stopped "
#define KILLED "killing stopped "

static void on_done(const abx_event *event, void *done) {
  if (event->kind == ABX_EVENT_DONE) *(bool *)done = true;
}

static abx_op *begin(abx_box *box, const char *method, const char *options) {
  abx_op *op;
  assert_int_equal(abx__box_call(box, method, json_loads(options, 0, NULL), &op), 0);
  return op;
}

static int finish(abx_op *op) {
  bool done = op->done;
  abx_op_listen(op, on_done, &done);
  test_run_until(op->ctx, &done);
  int status = abx_op_status(op);
  abx_op_free(op);
  return status;
}

static int call(abx_box *box, const char *method) { return finish(begin(box, method, "{}")); }

/* Runs all that is due, without waiting for jobs or timers. */
static void run_tasks(abx_ctx *ctx) {
  do assert_int_equal(abx_ctx_run(ctx, 0), 0);
  while (ctx->tasks.count);
}

static abx_box *start(void **state) { return fake_box_launch(*state, ABX__STARTED, NULL); }

static abx_box *start_and_wait(void **state) {
  abx_box *box = start(state);
  assert_int_equal(call(box, "ready"), 0);
  abx__buf_clear(&fake.phases);
  return box;
}

static void end(abx_box *box) {
  fake_box_close(box);
  fake_box_reset();
}

/* Leaves no stored box, so that the next case starts afresh. */
static void discard(abx_box *box) {
  assert_int_equal(finish(begin(box, "remove", "{\"force\":true}")), 0);
  end(box);
}

static abx_box *open_stopped(void **state) {
  end(start_and_wait(state));
  return fake_box_launch(*state, ABX__OPENED, NULL);
}

static void a_box_takes_its_parts_through_each_stage_in_order(void **state) {
  abx_box *box = start(state);
  assert_int_equal(call(box, "ready"), 0);
  fake_box_close(box);
  assert_trace(fake.phases, "claimed loading " BOOTS STOPS);
  assert_trace(fake.states, "starting running stopping stopped ");
  assert_trace(fake.points,
               "a.receive a.open b.open a.before_vm a.prepare b.prepare vm.start vm.boot "
               "a.attach b.attach a.set_up b.set_up guest.quiesce a.stopping b.stopping "
               "guest.flush vm.kill b.detach a.detach a.after_vm b.close a.close ");
  fake_box_reset();
}

static void a_failure_at_any_step_of_a_start_is_what_ready_gives(void **state) {
  static const struct {
    const char *point, *phases;
  } cases[] = {
      {"a.receive", "claimed broken "},
      {"a.open", "claimed loading broken "},
      {"b.open", "claimed loading broken "},
      {"a.prepare", "claimed loading preparing " KILLED},
      {"b.prepare", "claimed loading preparing " KILLED},
      {"vm.start", "claimed loading preparing booting " KILLED},
      {"vm.boot", "claimed loading preparing booting " KILLED},
      {"a.attach", "claimed loading preparing booting attaching " KILLED},
      {"b.attach", "claimed loading preparing booting attaching " KILLED},
      {"a.set_up", "claimed loading preparing booting attaching setting-up " KILLED},
      {"b.set_up", "claimed loading preparing booting attaching setting-up " KILLED},
  };
  for (size_t i = 0; i < ABX__COUNT(cases); i++) {
    fake.fails_at = cases[i].point;
    abx_box *box = start(state);
    char folder[PATH_MAX];
    assert_int_equal(abx__record_folder(box->ctx, "box", folder, NULL), 0);
    assert_int_equal(call(box, "ready"), ABX_ESYS);
    assert_int_equal(box->state, ABX__BOX_STOPPED);
    assert_trace(fake.phases, cases[i].phases);
    end(box);
    assert_int_not_equal(access(folder, F_OK), 0); /* it never ran, so it is not kept */
  }
}

static void a_failure_at_any_step_of_a_stop_costs_no_later_step(void **state) {
  static const char *const points[] = {"guest.quiesce", "a.stopping", "b.stopping", "guest.flush"};
  for (size_t i = 0; i < ABX__COUNT(points); i++) {
    abx_box *box = start_and_wait(state);
    fake.fails_at = points[i];
    assert_int_equal(call(box, "stop"), 0);
    assert_null(fake.fails_at);
    assert_trace(fake.phases, STOPS);
    assert_contains((char *)fake.points.data, "guest.quiesce a.stopping b.stopping guest.flush ");
    assert_string_equal(box->ended, "stopped");
    discard(box);
  }
}

/* ---- Each interruption in each phase of a VM ---- */

typedef enum interruption { CRASH, STOP, REMOVE, REPLACE, INTERRUPTIONS } interruption;

static int replacements;

static void between_vms(abx_box *box) {
  assert_null(box->vm);
  assert_null(box->link);
  replacements++;
}

/* Gives the operation that it began, if any. */
static abx_op *interrupt(abx_box *box, interruption how) {
  static const abx__error failure = {ABX_EGUEST, "the guest failed"};
  if (how == STOP) return begin(box, "stop", "{}");
  if (how == REMOVE) return begin(box, "remove", "{\"force\":true}");
  if (how == REPLACE)
    abx__box_replace_vm(box, between_vms);
  else if (box->vm && !abx__box_is_killed(box))
    fake_box_crash();
  else
    abx__box_fail(box, &failure);
  return NULL;
}

static void every_interruption_in_every_phase_ends_as_the_table_says(void **state) {
  static const struct {
    const char *stalls_at;
    int after; /* what gets it there once it runs, or -1 */
    const char *phases[INTERRUPTIONS];
  } cases[] = {
      {"b.prepare", -1, {KILLED, KILLED, KILLED, "replacing " BOOTS}},
      {"vm.boot", -1, {KILLED, KILLED, KILLED, "replacing " BOOTS}},
      {"b.attach", -1, {KILLED, KILLED, KILLED, "replacing " BOOTS}},
      {"b.set_up", -1, {KILLED, KILLED, KILLED, "replacing " BOOTS}},
      {NULL, -1, {KILLED, STOPS, KILLED, "replacing " BOOTS}},
      {"guest.quiesce", STOP, {KILLED, "stopping flushing " KILLED, KILLED, KILLED}},
      {"b.stopping", STOP, {KILLED, "flushing " KILLED, KILLED, KILLED}},
      {"guest.flush", STOP, {KILLED, KILLED, KILLED, KILLED}},
      {"vm.kill", STOP, {"stopped ", "stopped ", "stopped ", "stopped "}},
      {"vm.kill", REPLACE, {BOOTS, KILLED, KILLED, BOOTS}},
  };
  for (size_t i = 0; i < ABX__COUNT(cases); i++) {
    for (interruption how = 0; how < INTERRUPTIONS; how++) {
      fake.stalls_at = cases[i].stalls_at;
      replacements = 0;
      abx_box *box = start(state);
      if (cases[i].after >= 0 || !cases[i].stalls_at) assert_int_equal(call(box, "ready"), 0);
      abx_op *first = cases[i].after < 0 ? NULL : interrupt(box, (interruption)cases[i].after);
      if (cases[i].stalls_at) test_run_until(box->ctx, &fake.is_stalled);
      abx__buf_clear(&fake.phases);

      abx_op *second = interrupt(box, how);
      run_tasks(box->ctx);
      fake_box_go_on();
      if (first) assert_int_equal(finish(first), 0);
      if (second) assert_int_equal(finish(second), 0);
      bool runs = call(box, "ready") == 0;

      assert_trace(fake.phases, cases[i].phases[how]);
      assert_int_equal(runs, strstr(cases[i].phases[how], "running") != NULL);
      assert_int_equal(replacements, how == REPLACE || cases[i].after == REPLACE);
      assert_int_equal(box->removed, how == REMOVE);
      discard(box);
    }
  }
}

static void a_box_that_another_process_removed_does_not_restart(void **state) {
  char folder[PATH_MAX];
  abx_box *box = start_and_wait(state);
  assert_int_equal(abx__record_folder(box->ctx, "box", folder, NULL), 0);
  abx__record_unlink_all(box->ctx, "box");
  assert_int_equal(abx__removed_add(box->ctx, folder, box->id, ABX__WORTH_NOTHING, NULL), 0);
  abx__box_replace_vm(box, between_vms);
  assert_int_equal(call(box, "ready"), ABX_ENOENT);
  assert_trace(fake.phases, "replacing " KILLED);
  end(box);
}

/* ---- Purposes ---- */

static void a_set_up_has_a_vm_of_its_own_and_the_box_is_starting_meanwhile(void **state) {
  fake.needs_setup = true;
  fake.starts_over_at = "b.set_up";
  abx_box *box = start(state);
  assert_int_equal(call(box, "ready"), 0);
  assert_trace(fake.phases,
               "claimed loading preparing booting attaching setting-up replacing " BOOTS);
  assert_trace(fake.states, "starting running ");
  assert_int_equal(fake.booted_for, ABX__FOR_SETUP | ABX__FOR_RUN);
  end(box);
}

static void starting_over_from_prepare_skips_the_later_parts_and_the_vm(void **state) {
  fake.starts_over_at = "a.prepare";
  abx_box *box = start_and_wait(state);
  assert_contains((char *)fake.points.data, "a.prepare a.detach a.after_vm a.before_vm a.prepare ");
  end(box);
}

static void a_stop_between_two_vms_keeps_the_second_from_starting(void **state) {
  fake.starts_over_at = "a.attach";
  fake.stalls_at = "vm.kill";
  abx_box *box = start(state);
  test_run_until(box->ctx, &fake.is_stalled);
  abx_op *stop = begin(box, "stop", "{}");
  fake_box_go_on();
  assert_int_equal(finish(stop), 0);
  assert_trace(fake.phases, "claimed loading preparing booting attaching replacing " KILLED);
  end(box);
}

static void the_option_login_makes_a_sign_in(void **state) {
  abx_box *box = fake_box_launch(*state, ABX__STARTED, json_pack("{ss}", "login", "any"));
  assert_int_equal(call(box, "ready"), 0);
  assert_int_equal(fake.booted_for, ABX__FOR_SIGN_IN);
  end(box);
}

static void a_rescue_vm_has_only_its_parts_and_the_box_stays_stopped(void **state) {
  abx_box *box = open_stopped(state);
  assert_int_equal(call(box, "guest"), 0);
  assert_int_equal(call(box, "ready"), ABX_ESTALE);
  fake_box_close(box);
  assert_trace(fake.phases, "claimed loading stopped " BOOTS STOPS);
  assert_trace(fake.states, "");
  assert_trace(fake.points,
               "a.receive a.open b.open a.before_vm a.prepare vm.start vm.boot a.attach a.set_up "
               "guest.quiesce a.stopping guest.flush vm.kill a.detach a.after_vm b.close a.close ");
  fake_box_reset();
}

static void a_rescue_vm_that_fails_is_tried_once_for_each_call(void **state) {
  abx_box *box = start_and_wait(state);
  assert_int_equal(call(box, "stop"), 0);
  fake.fails_at = "vm.boot";
  assert_int_equal(call(box, "guest"), ABX_ESYS);
  assert_int_equal(call(box, "guest"), 0);
  assert_trace(fake.phases, STOPS "preparing booting " KILLED BOOTS);
  assert_int_equal(fake.booted_for, ABX__FOR_RUN | ABX__FOR_RESCUE);
  end(box);
}

/* ---- A rescue VM during a fork ---- */

static void on_notice(const abx_event *event, void *seen) {
  if (event->kind == ABX_EVENT_NOTICE || event->kind == ABX_EVENT_DONE) *(bool *)seen = true;
}

/* Gives the source's side of a fork, once that is stalled in the copy of the disks. */
static abx_op *fork_until_copy(abx_box *box, abx__staging *staging) {
  static bool is_copying;
  abx_op *op;
  assert_int_equal(abx__staging_open(box->ctx, staging, &(abx__error){0}), 0);
  fake.stalls_at = "fork.copy";
  assert_int_equal(abx__box_call(box, "fork_out", json_pack("{ss}", "staging", staging->id), &op),
                   0);
  is_copying = false;
  abx_op_listen(op, on_notice, &is_copying);
  test_run_until(box->ctx, &is_copying);
  assert_false(op->is_finished);
  return op;
}

/* No VM may touch the disks until the copy is over. Then `waiting` gets a rescue VM. */
static void finish_fork(abx_box *box, abx_op *fork, abx__staging *staging, abx_op *waiting) {
  run_tasks(box->ctx);
  assert_false(abx__box_has_vm(box));
  assert_false(waiting->is_finished);
  abx__buf_clear(&fake.phases);
  fake_box_go_on();
  assert_int_equal(finish(fork), 0);
  assert_int_equal(finish(waiting), 0);
  assert_trace(fake.phases, BOOTS);
  abx__staging_close(staging);
  end(box);
}

static void a_fork_stops_a_rescue_vm_in_order_and_holds_off_the_next(void **state) {
  abx__staging staging;
  abx_box *box = open_stopped(state);
  assert_int_equal(call(box, "guest"), 0);
  assert_true(abx__box_has_vm(box));
  abx_op *fork = fork_until_copy(box, &staging);
  assert_contains((char *)fake.points.data, "guest.flush vm.kill a.detach a.after_vm fork.copy ");
  finish_fork(box, fork, &staging, begin(box, "guest", "{}"));
}

static void a_call_whose_rescue_vm_a_fork_has_ended_gets_another(void **state) {
  abx__staging staging;
  abx_box *box = open_stopped(state);
  fake.stalls_at = "vm.boot";
  abx_op *waiting = begin(box, "guest", "{}");
  test_run_until(box->ctx, &fake.is_stalled);
  abx_op *fork = fork_until_copy(box, &staging);
  assert_contains((char *)fake.points.data, "vm.boot vm.kill a.detach a.after_vm fork.copy ");
  finish_fork(box, fork, &staging, waiting);
}

/* ---- Inhibitors and limits ---- */

static void each_inhibitor_delays_its_action_until_it_is_lifted(void **state) {
  static const struct {
    abx__inhibit what;
    const char *method;
  } cases[] = {
      {ABX__INHIBIT_CALLS, "ready"}, {ABX__INHIBIT_STOP, "stop"}, {ABX__INHIBIT_RESCUE, "guest"}};
  abx_box *box = start_and_wait(state);
  for (size_t i = 0; i < ABX__COUNT(cases); i++) {
    abx__buf_clear(&fake.phases);
    abx__box_inhibit(box, cases[i].what, true);
    abx_op *op = begin(box, cases[i].method, "{}");
    run_tasks(box->ctx);
    assert_false(op->is_finished);
    assert_trace(fake.phases, "");
    abx__box_inhibit(box, cases[i].what, false);
    assert_int_equal(finish(op), 0);
  }
  end(box);
}

static void a_step_that_stalls_ends_the_box(void **state) {
  fake.stalls_at = "b.attach";
  abx_box *box = fake_box_launch(*state, ABX__STARTED, json_pack("{si}", "hang_timeout_ms", 1));
  abx__box_inhibit(box, ABX__INHIBIT_HEARTBEAT, true);
  assert_int_equal(call(box, "ready"), ABX_EGUEST);
  assert_contains(abx__box_failure(box)->text, "took too long");
  end(box);
}

static void a_silent_guest_ends_the_box(void **state) {
  abx_box *box = fake_box_launch(*state, ABX__STARTED, json_pack("{si}", "hang_timeout_ms", 1));
  abx__box_inhibit(box, ABX__INHIBIT_HEARTBEAT, true);
  assert_int_equal(call(box, "ready"), 0);
  abx__box_inhibit(box, ABX__INHIBIT_HEARTBEAT, false);
  fake.stalls_at = "vm.kill";
  test_run_until(box->ctx, &fake.is_stalled);
  assert_contains((char *)fake.points.data, "b.heartbeat vm.kill ");
  assert_contains(abx__box_failure(box)->text, "has not answered");
  fake_box_go_on();
  end(box);
}

/* ---- Removal ---- */

static void a_removal_asks_the_parts_before_and_after_the_stop(void **state) {
  abx_box *box = start_and_wait(state);
  fake.fails_at = "b.check_saved";
  assert_int_equal(call(box, "remove"), ABX_ESYS);
  assert_true(abx__box_is_up(box));
  assert_int_equal(call(box, "remove"), 0);
  assert_contains((char *)fake.points.data, "b.check_saved b.check_saved guest.quiesce ");
  assert_contains((char *)fake.points.data, "a.after_vm b.check_saved b.sweep ");
  assert_true(box->removed);
  end(box);
}

/* ---- Claiming ---- */

static void a_box_waits_for_the_state_that_a_part_receives(void **state) {
  for (int is_stopped = 0; is_stopped < 2; is_stopped++) {
    fake.stalls_at = "a.receive";
    abx_box *box = start(state);
    test_run_until(box->ctx, &fake.is_stalled);
    if (is_stopped)
      abx__box_stop(box, "stopped");
    else
      fake_box_go_on();
    assert_int_equal(call(box, "ready"), is_stopped ? ABX_ESYS : 0);
    assert_trace(fake.phases, is_stopped ? "claimed broken " : "claimed loading " BOOTS);
    discard(box);
  }
}

/* Stores a box, and takes its lock as another process would. */
static int lock_stored_box(void **state, char folder[PATH_MAX]) {
  const test_env *env = *state;
  end(start_and_wait(state));
  assert_int_equal(abx__record_folder(env->ctx, "box", folder, NULL), 0);
  int lock = abx__record_lock(folder, NULL);
  assert_true(lock >= 0);
  return lock;
}

static void a_start_waits_for_the_lock(void **state) {
  char folder[PATH_MAX];
  int lock = lock_stored_box(state, folder);
  abx_box *box = start(state);
  run_tasks(box->ctx);
  close(lock);
  assert_int_equal(call(box, "ready"), 0);
  assert_trace(fake.phases, "waiting claimed loading " BOOTS);
  end(box);
}

static void closing_a_box_that_waits_for_the_lock_ends_its_start(void **state) {
  char folder[PATH_MAX];
  int lock = lock_stored_box(state, folder);
  abx_box *box = start(state);
  abx_op *ready = begin(box, "ready", "{}");
  fake_box_close(box);
  assert_int_equal(finish(ready), ABX_ECANCELED);
  assert_trace(fake.phases, "waiting broken ");
  assert_trace(fake.states, "stopped ");
  close(lock);
  fake_box_reset();
}

static void an_opened_box_follows_its_owner_and_fails_once_both_are_gone(void **state) {
  char folder[PATH_MAX];
  int lock = lock_stored_box(state, folder);
  abx_box *box = fake_box_launch(*state, ABX__OPENED, NULL);
  int owner = abx__record_listen(folder, NULL);
  assert_true(owner >= 0);
  while (!box->remote) abx_ctx_run(box->ctx, 100);
  close(owner);
  close(lock);
  while (box->remote) abx_ctx_run(box->ctx, 100);
  run_tasks(box->ctx);
  assert_trace(fake.phases, "waiting unclaimed "); /* nothing has been asked of it */
  assert_int_equal(abx__remove_tree(folder, NULL), 0);
  assert_int_equal(call(box, "inspect"), ABX_ENOENT);
  assert_trace(fake.phases, "waiting unclaimed broken ");
  end(box);
}

/* Last, so that a transition cannot be added without a test. */
static void the_tests_have_taken_every_transition(void **state) {
  (void)state;
  bool taken[ABX__PHASES][ABX__TRIGGERS];
  memcpy(taken, fake_taken, sizeof taken);
  for (abx__phase phase = 0; phase < ABX__PHASES; phase++) {
    for (abx__trigger trigger = 0; trigger < ABX__TRIGGERS; trigger++) {
      if (abx__phase_after(phase, trigger) != ABX__PHASE_NONE && !taken[phase][trigger])
        fail_msg("no test takes trigger %d in phase %d", trigger, phase);
    }
  }
  fake_box_reset();
}

int main(void) {
  const struct CMUnitTest tests[] = {
      env_test(a_box_takes_its_parts_through_each_stage_in_order),
      env_test(a_failure_at_any_step_of_a_start_is_what_ready_gives),
      env_test(a_failure_at_any_step_of_a_stop_costs_no_later_step),
      env_test(every_interruption_in_every_phase_ends_as_the_table_says),
      env_test(a_box_that_another_process_removed_does_not_restart),
      env_test(a_set_up_has_a_vm_of_its_own_and_the_box_is_starting_meanwhile),
      env_test(starting_over_from_prepare_skips_the_later_parts_and_the_vm),
      env_test(a_stop_between_two_vms_keeps_the_second_from_starting),
      env_test(the_option_login_makes_a_sign_in),
      env_test(a_rescue_vm_has_only_its_parts_and_the_box_stays_stopped),
      env_test(a_rescue_vm_that_fails_is_tried_once_for_each_call),
      env_test(a_fork_stops_a_rescue_vm_in_order_and_holds_off_the_next),
      env_test(a_call_whose_rescue_vm_a_fork_has_ended_gets_another),
      env_test(each_inhibitor_delays_its_action_until_it_is_lifted),
      env_test(a_step_that_stalls_ends_the_box),
      env_test(a_silent_guest_ends_the_box),
      env_test(a_removal_asks_the_parts_before_and_after_the_stop),
      env_test(a_box_waits_for_the_state_that_a_part_receives),
      env_test(a_start_waits_for_the_lock),
      env_test(closing_a_box_that_waits_for_the_lock_ends_its_start),
      env_test(an_opened_box_follows_its_owner_and_fails_once_both_are_gone),
      cmocka_unit_test(the_tests_have_taken_every_transition),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
