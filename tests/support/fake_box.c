/* Implements the fake parts, VM and guest of fake_box.h. */
#include "support/fake_box.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "box/changes/export.h"
#include "box/handle.h"
#include "box/parts/parts.h"
#include "box/snapshot/state.h"
#include "core/fs.h"
#include "policy/load/load.h"

fake_box fake;
bool fake_taken[ABX__PHASES][ABX__TRIGGERS];

static const abx__error planned = {ABX_ESYS, "the planned failure"};
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* `prepare` and `sweep` run in jobs */
static abx_box *current;
static atomic_bool holds_back; /* a stall that only fake_box_go_on() ends */
static abx__stream *stalled_stream;
static bool is_closed;

typedef enum outcome { GOES_ON, FAILS, STALLS } outcome;

static bool take(const char **plan, const char *point) {
  bool matches = *plan && strcmp(*plan, point) == 0;
  if (matches) *plan = NULL;
  return matches;
}

static outcome reach(const char *point) {
  pthread_mutex_lock(&lock);
  abx__buf_printf(&fake.points, "%s ", point);
  if (take(&fake.starts_over_at, point)) abx__box_start_over(current);
  outcome result = take(&fake.fails_at, point)    ? FAILS
                   : take(&fake.stalls_at, point) ? STALLS
                                                  : GOES_ON;
  pthread_mutex_unlock(&lock);
  return result;
}

static void stall(void) {
  holds_back = true;
  fake.is_stalled = true;
}

static int fail_if(outcome result, abx__error *error) {
  if (result == FAILS) *error = planned;
  return result == FAILS ? planned.code : 0;
}

/* ---- The transitions ---- */

__typeof__(abx__phase_after) __real_abx__phase_after;
abx__phase __wrap_abx__phase_after(abx__phase phase, abx__trigger trigger) {
  static const char *const names[ABX__PHASES] = {
      "",          "unclaimed", "waiting",  "claimed",   "loading",    "broken",
      "stopped",   "preparing", "booting",  "attaching", "setting-up", "running",
      "quiescing", "stopping",  "flushing", "killing",   "replacing"};
  abx__phase next = __real_abx__phase_after(phase, trigger);
  if (next == ABX__PHASE_NONE) return next;
  fake_taken[phase][trigger] = true;
  abx__buf_printf(&fake.phases, "%s ", names[next]);
  return next;
}

/* ---- The guest, which answers no heartbeat ---- */

static bool ignore_message(void *user, uint8_t kind, abx__cur body) {
  (void)user, (void)kind, (void)body;
  return true;
}

static void on_stream_closed(void *stream, const abx__error *error) {
  (void)error;
  if (stream == stalled_stream) stalled_stream = NULL;
}

static void answer(void *user, abx__stream *stream, const char *service, abx__cur request) {
  static const abx__stream_events events = {.message = ignore_message, .closed = on_stream_closed};
  (void)user, (void)request;
  char point[64];
  abx__stream_listen(stream, &events, stream);
  if (strcmp(service, "heartbeat") == 0) return;
  snprintf(point, sizeof point, "guest.%s", service);
  outcome result = strcmp(service, "stall") == 0 ? STALLS : reach(point);
  if (result == STALLS) {
    stalled_stream = stream;
    fake.is_stalled = true;
  } else {
    abx__stream_close(stream, result == FAILS ? &planned : NULL);
  }
}

/* ---- The VM ---- */

struct abx__vm {
  abx_ctx *ctx;
  abx__vm_events events;
  void *user;
  abx__link *agent;
  abx__task task;
  bool is_killed, has_crashed;
};

static void on_host_gone(void *user, const abx__error *error) {
  abx__vm *vm = user;
  abx__link_free(vm->agent, error);
  vm->agent = NULL;
}

static void end_vm(void *user) {
  abx__vm *vm = user;
  on_host_gone(vm, NULL);
  vm->events.ended(vm->user, vm->has_crashed ? &planned : NULL);
  abx__ctx_release(vm->ctx);
  free(vm);
}

static void schedule(abx__vm *vm, void (*run)(void *vm)) {
  abx__task_cancel(&vm->task);
  abx__defer(vm->ctx, &vm->task, run, vm);
}

void fake_box_crash(void) {
  current->vm->has_crashed = true;
  schedule(current->vm, end_vm);
}

static void boot_vm(void *user) {
  static const abx__link_events events = {.failed = on_host_gone, .accept = answer};
  abx__vm *vm = user;
  int channel[2];
  outcome result = reach("vm.boot");
  if (result == FAILS) fake_box_crash();
  if (result == STALLS) fake.is_stalled = true;
  if (result != GOES_ON) return;
  assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, channel), 0);
  vm->agent = abx__link_new(vm->ctx, channel[1], &events, vm);
  vm->events.ready(vm->user, channel[0], -1);
}

int __wrap_abx__vm_start(abx_ctx *ctx, const abx__vm_spec *spec, const abx__vm_events *events,
                         void *user, abx__vm **out, abx__error *error) {
  (void)spec;
  ABX__TRY(fail_if(reach("vm.start"), error));
  fake.booted_for |= current->purpose;
  abx__vm *vm = *out = malloc(sizeof *vm);
  assert_non_null(vm);
  *vm = (abx__vm){.ctx = ctx, .events = *events, .user = user};
  abx__ctx_hold(ctx);
  schedule(vm, boot_vm);
  return 0;
}

void __wrap_abx__vm_kill(abx__vm *vm) {
  if (vm->is_killed) return;
  vm->is_killed = true;
  if (reach("vm.kill") == STALLS)
    stall();
  else
    schedule(vm, end_vm);
}

json_t *__wrap_abx__vm_describe(const abx__vm *vm) {
  (void)vm;
  return json_object();
}

bool __wrap_abx__vm_resumed(const abx__vm *vm) {
  (void)vm;
  return false;
}

void fake_box_go_on(void) {
  if (stalled_stream) abx__stream_close(stalled_stream, NULL);
  stalled_stream = NULL;
  if (holds_back && current->vm) schedule(current->vm, end_vm);
  holds_back = fake.is_stalled = false;
  abx__box_wake(current);
}

/* ---- The parts ---- */

static int prepare(abx__job *job, const char *point, abx__error *error) {
  outcome result = reach(point);
  if (result != STALLS) return fail_if(result, error);
  abx__job_notice(job, "stalled", "%s", point);
  while (!abx__job_cancelled(job)) usleep(1000);
  return abx__fail(error, ABX_ECANCELED, "cancelled");
}

static void on_stall_over(void *box, const abx__error *error) { abx__box_step_done(box, error); }

static void step(abx_box *box, const char *point) {
  abx__rpc_spec spec = {.service = "stall", .done = on_stall_over, .user = box};
  outcome result = reach(point);
  if (result == STALLS)
    assert_int_equal(abx__rpc_start(box->link, &spec, NULL, &(abx__error){0}), 0);
  else
    abx__box_step_done(box, result == FAILS ? &planned : NULL);
}

#define NOTE(part, stage)                    \
  static void part##_##stage(abx_box *box) { \
    (void)box;                               \
    reach(#part "." #stage);                 \
  }
#define STEP(part, stage) \
  static void part##_##stage(abx_box *box) { step(box, #part "." #stage); }
#define STAGES(part)                                                          \
  static int part##_open(abx_box *box, abx__error *error) {                   \
    (void)box;                                                                \
    return fail_if(reach(#part ".open"), error);                              \
  }                                                                           \
  static int part##_prepare(abx_box *box, abx__job *job, abx__error *error) { \
    (void)box;                                                                \
    return prepare(job, #part ".prepare", error);                             \
  }                                                                           \
  STEP(part, attach)                                                          \
  STEP(part, set_up)                                                          \
  STEP(part, stopping)                                                        \
  NOTE(part, detach)                                                          \
  NOTE(part, close)

STAGES(a)
STAGES(b)
NOTE(b, heartbeat)

static int a_receive(abx_box *box, abx__error *error) {
  (void)box;
  outcome result = holds_back ? STALLS : reach("a.receive");
  if (result != STALLS) return fail_if(result, error);
  stall();
  return abx__fail(error, ABX_EAGAIN, "not yet");
}

/* As a fork does, it fails what it was waiting to receive. */
static void a_give_up(abx_box *box) {
  if (!holds_back || abx__box_has_vm(box)) return;
  holds_back = false;
  fake.fails_at = "a.receive";
}

static void a_before_vm(abx_box *box) {
  reach("a.before_vm");
  if (fake.needs_setup) box->purpose = ABX__FOR_SETUP;
  fake.needs_setup = false;
}

static void a_after_vm(abx_box *box) {
  reach("a.after_vm");
  if (box->purpose == ABX__FOR_SETUP) box->purpose = ABX__FOR_RUN;
}

static void b_check_saved(abx_op *op, void (*done)(abx_op *op, const abx__error *error)) {
  done(op, reach("b.check_saved") == FAILS ? &planned : NULL);
}

static void b_sweep(const abx_ctx *ctx, abx__job *job, bool trims) {
  (void)ctx, (void)job, (void)trims;
  reach("b.sweep");
}

#define LIST_STAGES(part)                                                        \
  .open = part##_open, .prepare = part##_prepare, .attach = part##_attach,       \
  .set_up = part##_set_up, .stopping = part##_stopping, .detach = part##_detach, \
  .close = part##_close

static const abx__part part_a = {LIST_STAGES(a),           .purposes = ABX__FOR_ANY,
                                 .receive = a_receive,     .give_up = a_give_up,
                                 .before_vm = a_before_vm, .after_vm = a_after_vm};
static const abx__part part_b = {LIST_STAGES(b), .purposes = ABX__FOR_COMMANDS,
                                 .heartbeat = b_heartbeat, .check_saved = b_check_saved,
                                 .sweep = b_sweep};

/* ---- What the source of a fork asks of the real parts ---- */

int __wrap_abx__workspace_reserve(abx_box *box, abx_op *op,
                                  void (*granted)(void *user, const abx__error *error), void *user,
                                  abx__error *error) {
  (void)box, (void)op, (void)error;
  granted(user, NULL);
  return 0;
}

void __wrap_abx__workspace_release(abx_box *box) { (void)box; }
void __wrap_abx__box_save_issued(abx_box *box) { (void)box; }

int __wrap_abx__export_hold(abx_box *box, abx__job *job, abx__journal *journal, abx__error *error) {
  (void)box;
  *journal = (abx__journal){.root = -1, .lock = -1};
  outcome result = reach("fork.copy");
  if (result != STALLS) return fail_if(result, error);
  holds_back = true;
  abx__job_notice(job, "stalled", "fork.copy");
  while (holds_back && !abx__job_cancelled(job)) usleep(1000);
  return 0;
}

/* ---- The methods ---- */

static void finish(abx_op *op) { abx__op_conclude(op, NULL); }
static void need_guest(abx_op *op) { abx__box_need_guest(op, finish); }

static const abx__method *find_method(const char *name) {
  static const abx__method guest = {"guest", "", ABX__NEEDS_PARTS, need_guest};
  for (const abx__method *method = abx__life_methods; method->name; method++) {
    if (strcmp(method->name, name) == 0) return method;
  }
  for (const abx__method *method = abx__snapshots_methods; method->name; method++) {
    if (strcmp(method->name, name) == 0) return method;
  }
  return strcmp(name, guest.name) == 0 ? &guest : NULL;
}

/* ---- The box ---- */

static void on_event(const abx_event *event, void *user) {
  (void)user;
  const json_t *value = abx__json_of(event->value);
  if (event->kind == ABX_EVENT_STATE)
    abx__buf_printf(&fake.states, "%s ", abx__json_string(value, "state"));
  if (event->kind == ABX_EVENT_NOTICE && strcmp(abx__json_string(value, "topic"), "stalled") == 0)
    fake.is_stalled = true;
  if (event->kind == ABX_EVENT_CLOSED) is_closed = true;
}

abx_box *fake_box_launch(const test_env *env, abx__origin origin, json_t *options) {
  static abx__part snapshots;
  static const abx__part *const parts[] = {&part_a, &part_b, &snapshots, NULL};
  static const abx__wiring wiring = {parts, find_method};
  char project[PATH_MAX];
  abx__error error;
  abx_config *config;
  snapshots = (abx__part){.open = abx__snapshots_part.open, .close = abx__snapshots_part.close};
  assert_int_equal(abx__path(project, &error, "%s/project", env->folder), 0);
  assert_int_equal(abx__make_folders(project, 0700, &error), 0);
  assert_int_equal(abx_config_new(&config), 0);
  assert_int_equal(abx_config_set(config, "workspace.path", project), 0);
  if (!options) options = json_object();
  json_object_set_new(options, "name", json_string("box"));
  current = abx__box_new(env->ctx, &wiring, origin,
                         origin == ABX__OPENED ? NULL : abx__config_document(config), options);
  json_decref(options);
  abx_config_free(config);
  assert_non_null(current);
  if (abx__box_launch(current, &error) < 0) fail_msg("%s", error.text);
  abx_box_listen(current, on_event, NULL);
  is_closed = false;
  return current;
}

static size_t count(const char *point) {
  size_t found = 0;
  for (const char *at = (const char *)fake.points.data; (at = strstr(at, point)); at++) found++;
  return found;
}

void fake_box_close(abx_box *box) {
  abx_ctx *ctx = box->ctx;
  abx_box_close(box);
  test_run_until(ctx, &is_closed);
  while (ctx->jobs.count) abx_ctx_run(ctx, 100);
  assert_int_equal(count("a.close "), 1);
  assert_int_equal(count("b.close "), 1);
  assert_int_equal(count("a.before_vm "), count("a.after_vm "));
  assert_int_equal(count("a.prepare "), count("a.detach "));
  assert_int_equal(count("b.prepare "), count("b.detach "));
}

void fake_box_reset(void) {
  abx__buf_free(&fake.points);
  abx__buf_free(&fake.phases);
  abx__buf_free(&fake.states);
  fake = (fake_box){0};
  holds_back = false;
}
