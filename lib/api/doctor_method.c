/* Implements the method `doctor`. With `prepare` it gets the kernel and tries a VM before the
 * checks. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "api/dispatch.h"
#include "api/doctor.h"
#include "box/parts/image.h"
#include "kernel/kernel.h"
#include "vm/accel.h"

/* The machine of a policy that names none. */
enum { DEFAULT_CPUS = 2 };
#define DEFAULT_MEMORY (UINT64_C(2) << 30)
#define DEFAULT_DISK (UINT64_C(20) << 30)

typedef struct trial {
  abx__kernel kernel;
  char layer[PATH_MAX]; /* so that its template is a new box's; empty if none could be made */
  abx__vm *vm;
  abx__error failure; /* its code is 0 if the VM came up */
} trial;

static int run_checks(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  const trial *tried = op->state;
  *result = abx__machine_checks(job, &op->ctx->folders, abx__json_string(op->options, "kernel"),
                                tried ? &tried->failure : NULL);
  return *result ? 0 : abx__fail_memory(error);
}

static void after_checks(abx_op *op, json_t *result, const abx__error *error) {
  trial *tried = op->state;
  if (tried) abx__kernel_free(&tried->kernel);
  if (tried && *tried->layer) unlink(tried->layer);
  free(tried);
  if (error)
    abx__op_conclude(op, error);
  else
    abx__op_finish(op, result);
}

static void conclude_trial(abx_op *op, const abx__error *error) {
  trial *tried = op->state;
  tried->vm = NULL;
  if (error) tried->failure = *error;
  if (op->cancelled) {
    after_checks(op, NULL, &(abx__error){ABX_ECANCELED, "cancelled"});
  } else {
    abx__op_run_job(op, run_checks, after_checks);
  }
}

static void end_trial_vm(abx_op *op) {
  const trial *tried = op->state;
  if (tried->vm) abx__vm_kill(tried->vm);
}

static void on_trial_ready(void *op, int channel, int frames) {
  end_trial_vm(op);
  close(channel);
  close(frames);
}

static void on_trial_ended(void *op, const abx__error *error) { conclude_trial(op, error); }

static void on_trial_report(void *op, uint32_t kind, json_t *value) {
  const char *topic = abx__json_string(value, "topic");
  bool among_checks = topic && strcmp(topic, "accel") == 0;
  if (!among_checks) abx__op_report(op, kind, 0, value);
}

static void make_trial_layer(const char *cache, char path[PATH_MAX]) {
  abx__error ignored;
  int fd = abx__path(path, NULL, "%s/trial-XXXXXX", cache) < 0 ? -1 : mkostemp(path, O_CLOEXEC);
  bool made = fd >= 0 && abx__make_layer(path, DEFAULT_DISK, &ignored) == 0;
  if (fd >= 0 && !made) unlink(path);
  if (!made) *path = '\0';
  abx__close(&fd);
}

static int fetch_kernel(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  trial *tried = op->state;
  const char *cache = op->ctx->folders.cache;
  *result = json_null();
  abx__kvm_forget_failure(cache);
  ABX__TRY(abx__kernel_prepare(job, cache, abx__json_string(op->options, "kernel"), NULL,
                               &tried->kernel, error));
  make_trial_layer(cache, tried->layer);
  return 0;
}

static void start_trial_vm(abx_op *op, json_t *result, const abx__error *error) {
  static const abx__vm_events events = {on_trial_ready, on_trial_ended, on_trial_report};
  static const abx__op_handler handler = {.cancel = end_trial_vm};
  trial *tried = op->state;
  json_decref(result);
  abx__vm_spec spec = {.boot = &tried->kernel.boot,
                       .cpus = DEFAULT_CPUS,
                       .memory = DEFAULT_MEMORY,
                       .disks = &(abx__disk){tried->layer, .blank = true},
                       .disk_count = *tried->layer != '\0'};
  if (error || op->cancelled)
    conclude_trial(op, error);
  else if (abx__vm_start(op->ctx, &spec, &events, op, &tried->vm, &tried->failure) < 0)
    conclude_trial(op, NULL);
  else
    abx__op_handle(op, &handler, tried);
}

static void doctor(abx_op *op) {
  if (!abx__json_bool(op->options, "prepare"))
    abx__op_run_job(op, run_checks, after_checks);
  else if ((op->state = calloc(1, sizeof(trial))))
    abx__op_run_job(op, fetch_kernel, start_trial_vm);
  else
    abx__op_finish(op, NULL);
}

const abx__method abx__doctor_methods[] = {
    {"doctor", "prepare:bool kernel:string", ABX__NEEDS_NO_BOX, doctor},
    {0},
};
