/* Starts, watches and stops a VM. Every VM is a clone of a template, which the first start builds
 * in a VMM of its own:
 *
 *   PLANNING ──→ BUILDING ──→ WAKING ──→ RUNNING
 *       └────────────────────↗
 *
 * The first three each have a job (vm/startup.h), and the last three a VMM. A phase is over when
 * both have ended. Two failures lead back to PLANNING: a template that does not wake is rebuilt,
 * once, and a VMM that does not work on KVM gives way to the next choice (vm/choice.h). */
#include "vm/vm.h"
#include "core/shortage.h"
#include "os/jail.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "vm/capture.h"
#include "vm/monitor.h"
#include "vm/startup.h"
#include "vm/vmm.h"

typedef enum phase { PLANNING, BUILDING, WAKING, RUNNING } phase;

struct abx__vm {
  abx_ctx *ctx;
  abx__vm_events events;
  void *user;
  phase phase;
  abx__startup startup; /* the job's, while there is one */
  abx__job *job;
  abx__vmm *vmm;
  abx__monitor *monitor;
  abx__error failure; /* of this phase; its code is 0 if there is none */
  bool starved;       /* that was this process's own want, and says nothing of the VM */
  bool killed, resumed;
  int base; /* while it runs: the memory that it was restored from */
  abx__capturing capturing;
};

static int enter(abx__vm *vm, phase next, abx__error *error);

static void end(abx__vm *vm, const abx__error *error) {
  abx__monitor_free(vm->monitor);
  vm->monitor = NULL;
  abx__close(&vm->base);
  abx__startup_free(&vm->startup);
  abx__vmm_folder_remove(&vm->startup.launch.folder);
  vm->events.ended(vm->user, error);
  abx__vmm_free(vm->vmm);
  abx__ctx_release(vm->ctx);
  free(vm);
}

/* ---- Moving on ---- */

static void explain(const abx__vm *vm, abx__error *out) {
  *out = vm->failure;
  if (!vm->vmm || vm->starved) return;
  abx__vmm_explain(vm->vmm, vm->failure.code ? &vm->failure : NULL, out);
  if (vm->phase != RUNNING && vm->startup.version[0])
    abx__fail(out, out->code, "%s (%s)", out->text, vm->startup.version);
}

static void on_notice(void *user, const char *topic, const char *text);

static bool find_another_way(abx__vm *vm, const abx__error *failure) {
  abx__startup *startup = &vm->startup;
  if (vm->starved || (vm->phase != BUILDING && vm->phase != WAKING)) return false;
  if (startup->template.saved.live) {
    abx__error notice;
    abx__fail(&notice, failure->code, ABX__FROM_DISKS "%s", failure->text);
    on_notice(vm, "resume", notice.text);
    return true;
  }
  if (vm->phase == WAKING && !startup->template_is_new && !startup->template_failed)
    return startup->template_failed = true;
  return abx__startup_fall_back(startup, failure);
}

static void move_on(abx__vm *vm, phase next) {
  abx__error error;
  abx__vmm_free(vm->vmm);
  vm->vmm = NULL;
  if (enter(vm, next, &error) < 0) end(vm, &error);
}

static void settle(abx__vm *vm) {
  if (vm->job || (vm->vmm && abx__vmm_pid(vm->vmm))) return;
  abx__error error;
  explain(vm, &error);
  if (vm->killed) {
    end(vm, NULL);
  } else if (!vm->failure.code && vm->phase < WAKING) {
    vm->startup.template_is_new = vm->phase == BUILDING;
    move_on(vm, vm->startup.launch.saved ? WAKING : BUILDING);
  } else if (find_another_way(vm, &error)) {
    move_on(vm, PLANNING);
  } else {
    end(vm, &error);
  }
}

static void on_vmm_exited(void *user) {
  abx__vm *vm = user;
  abx__vmm_hang_up(vm->vmm);
  if (vm->phase == RUNNING && vm->job) { /* a capture must not wait for the dead */
    shutdown(vm->capturing.capture.control, SHUT_RDWR);
    shutdown(vm->capturing.spec.channel, SHUT_RDWR);
  }
  settle(vm);
}

/* ---- Running ---- */

static void on_report(void *user, uint32_t kind, json_t *value) {
  abx__vm *vm = user;
  if (vm->events.report) vm->events.report(vm->user, kind, value);
}

static void on_notice(void *user, const char *topic, const char *text) {
  json_t *value = json_pack("{ss ss}", "topic", topic, "text", text);
  if (value) on_report(user, ABX_EVENT_NOTICE, value);
  json_decref(value);
}

static void on_failed(void *user, const abx__error *error) {
  abx__vm *vm = user;
  vm->failure = *error;
  abx__vmm_kill(vm->vmm);
}

static int take_socket(abx__vm *vm, int which) {
  int fd = vm->startup.connected[which];
  vm->startup.connected[which] = -1;
  return fd >= 0 ? fd : abx__vmm_take_socket(vm->vmm, which);
}

static void begin_running(abx__vm *vm) {
  static const abx__monitor_events events = {.notice = on_notice, .failed = on_failed};
  vm->phase = RUNNING;
  if (vm->startup.launch.folder.path) abx__vmm_folder_seal(vm->startup.launch.folder.fd, true);
  vm->monitor = abx__monitor_new(vm->ctx, &vm->startup, vm->vmm, take_socket(vm, ABX__VMM_CONTROL),
                                 &events, vm);
  if (!vm->monitor) {
    abx__fail_memory(&vm->failure);
    abx__vmm_kill(vm->vmm);
    return;
  }
  int channel = take_socket(vm, ABX__VMM_CHANNEL), frames = take_socket(vm, ABX__VMM_FRAMES);
  vm->resumed = vm->startup.template.saved.live;
  vm->base = vm->startup.template.memory;
  vm->startup.template.memory = -1;
  abx__startup_free(&vm->startup);
  vm->events.ready(vm->user, channel, frames);
}

/* ---- Starting ---- */

static int run_step(abx__job *job, void *user, abx__error *error) {
  abx__vm *vm = user;
  int rc = vm->phase == PLANNING   ? abx__startup_plan(&vm->startup, job, error)
           : vm->phase == BUILDING ? abx__startup_build(&vm->startup, job, error)
                                   : abx__startup_wake(&vm->startup, job, error);
  vm->starved = abx__is_shortage(rc);
  return rc;
}

static void on_step_done(void *user, const abx__error *error) {
  abx__vm *vm = user;
  vm->job = NULL;
  if (error) vm->failure = *error;
  if (!error && !vm->killed && vm->phase == WAKING && abx__vmm_pid(vm->vmm)) {
    begin_running(vm);
    return;
  }
  if (vm->vmm) abx__vmm_kill(vm->vmm);
  settle(vm);
}

static int enter(abx__vm *vm, phase next, abx__error *error) {
  vm->phase = next;
  vm->failure.code = 0;
  if (next != PLANNING) {
    ABX__TRY(abx__vmm_start(vm->ctx, &vm->startup.launch, on_vmm_exited, vm, &vm->vmm, error));
    vm->startup.control = abx__vmm_socket(vm->vmm, ABX__VMM_CONTROL);
    vm->startup.channel = abx__vmm_socket(vm->vmm, ABX__VMM_CHANNEL);
  }
  abx__job_spec spec = {.work = run_step, .done = on_step_done, .report = on_report, .user = vm};
  int rc = abx__job_start(vm->ctx, &spec, &vm->job, error);
  if (rc == 0 || !vm->vmm) return rc;
  vm->starved = true;
  on_failed(vm, error);
  return 0;
}

int abx__vm_start(abx_ctx *ctx, const abx__vm_spec *spec, const abx__vm_events *events, void *user,
                  abx__vm **out, abx__error *error) {
  abx__vm *vm = malloc(sizeof *vm);
  if (!vm) return abx__fail_memory(error);
  *vm = (abx__vm){.ctx = ctx, .events = *events, .user = user, .base = -1};
  int rc = abx__startup_init(&vm->startup, ctx->folders.cache, spec, error);
  if (rc == 0) rc = enter(vm, PLANNING, error);
  if (rc < 0) {
    abx__startup_free(&vm->startup);
    free(vm);
    return rc;
  }
  abx__ctx_hold(ctx);
  *out = vm;
  return 0;
}

void abx__vm_kill(abx__vm *vm) {
  vm->killed = true;
  if (vm->job) abx__job_cancel(vm->job);
  if (vm->vmm) abx__vmm_kill(vm->vmm);
}

json_t *abx__vm_describe(const abx__vm *vm) {
  const abx__machine *machine = &vm->startup.machine;
  if (vm->phase != RUNNING) return json_object();
  return json_pack("{ss ss si si}", "vmm", machine->backend->name, "accel",
                   machine->kvm ? "kvm" : "tcg", "pid", abx__vmm_pid(vm->vmm), "landlock",
                   abx__landlock_version());
}

bool abx__vm_resumed(const abx__vm *vm) { return vm->resumed; }

bool abx__vm_emulated(const abx__vm *vm) { return !vm->startup.machine.kvm; }

/* ---- Capturing ---- */

static int run_capture(abx__job *job, void *user, abx__error *error) {
  return abx__capturing_run(&((abx__vm *)user)->capturing, job, error);
}

static void report_capture(void *user, uint32_t kind, json_t *value) {
  const abx__capture_spec *spec = &((abx__vm *)user)->capturing.spec;
  spec->report(spec->user, kind, value);
}

static void on_captured(void *user, const abx__error *error) {
  abx__vm *vm = user;
  abx__capturing *self = &vm->capturing;
  vm->job = NULL;
  abx__monitor_take_back(vm->monitor);
  /* The VMM logs an error when only the devices are saved: see vm/backends/vsock.h. */
  if (self->guest_goes_on && abx__vmm_pid(vm->vmm)) abx__vmm_forget_errors(vm->vmm);
  if (!self->guest_goes_on) abx__close(&self->new_frames);
  if (self->new_frames < 0) abx__close(&self->channel);
  if (!self->guest_goes_on && abx__vmm_pid(vm->vmm)) on_failed(vm, error);
  self->spec.done(self->spec.user, error, self->channel, self->new_frames);
  settle(vm);
}

int abx__vm_capture(abx__vm *vm, const abx__capture_spec *spec, abx__error *error) {
  const abx__startup *startup = &vm->startup;
  abx__capturing *self = &vm->capturing;
  if (vm->killed || !abx__vmm_pid(vm->vmm)) return abx__fail(error, ABX_ESTALE, "the VM has ended");
  *self = (abx__capturing){.spec = *spec, .startup = startup, .new_frames = -1};
  self->channel = fcntl(spec->channel, F_DUPFD_CLOEXEC, 0);
  if (self->channel < 0) return abx__fail_errno(error, "cannot capture the VM");
  self->capture = (abx__capture){.machine = &startup->machine,
                                 .pid = abx__vmm_pid(vm->vmm),
                                 .control = abx__monitor_lend(vm->monitor),
                                 .folder = startup->launch.folder.fd,
                                 .base = vm->base,
                                 .memory = spec->captured->memory};
  abx__job_spec job = {run_capture, on_captured, report_capture, vm};
  int rc = abx__job_start(vm->ctx, &job, &vm->job, error);
  if (rc == 0) return 0;
  abx__monitor_take_back(vm->monitor);
  abx__close(&self->channel);
  return rc;
}
