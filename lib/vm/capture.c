/* Saves and loads a captured VM. The state of a captured VM, beside its memory: a format u32, the
 * back end's name, whether it ran on KVM u8, its template's name, the VMM's version u32, and what
 * the back end saved. */
#include "vm/capture.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "core/text.h"
#include "vm/backends/vsock.h"
#include "wire/handshake.h"
#include "wire/park.h"

enum { FORMAT = 1, STEP_MS = 60 * 1000, CAPTURE_MS = 600 * 1000 };

/* It stands for all that a saved guest depends on. */
static const char *template_name(const abx__startup *startup, char out[NAME_MAX]) {
  const char *name = strrchr(startup->template_path, '/') + 1;
  snprintf(out, NAME_MAX, "%.*s", (int)strcspn(name, "."), name);
  return out;
}

static int save_memory(abx__capturing *self, abx__job *job, abx__error *error) {
  const abx__machine *machine = self->capture.machine;
  abx__buf *state = &self->spec.captured->state;
  abx__saved saved = {.devices.max = ABX__MAX_DEVICE_STATE,
                      .vmm_version = self->startup->template.saved.vmm_version};
  abx__dialog dialog = abx__dialog_begin(CAPTURE_MS);
  int rc = machine->backend->capture
               ? machine->backend->capture(&dialog, &self->capture, &saved, error)
               : abx__fail(error, ABX_ENOTSUP, "%s cannot save a running guest",
                           machine->backend->title);
  if (rc == 0) {
    abx__buf_u32(state, FORMAT);
    abx__buf_string(state, machine->backend->name);
    abx__buf_u8(state, machine->kvm);
    abx__buf_string(state, template_name(self->startup, (char[NAME_MAX]){0}));
    abx__buf_u32(state, saved.vmm_version);
    abx__buf_blob(state, saved.devices.data, saved.devices.len);
    if (state->bad) rc = abx__fail_memory(error);
  }
  abx__buf_free(&saved.devices);
  if (rc != ABX_ENOTSUP) return rc;
  abx__job_notice(job, "resume", "only the disks are saved, without the processes: %s",
                  error->text);
  return ftruncate(self->capture.memory, 0) == 0 ? 0
                                                 : abx__fail_errno(error, "cannot save the box");
}

static int go_on(abx__capturing *self, abx__error *error) {
  const abx__backend *backend = self->capture.machine->backend;
  abx__dialog dialog = abx__dialog_begin(STEP_MS);
  if (backend->resume) ABX__TRY(backend->resume(&dialog, &self->capture, error));
  if (backend->capture && backend->capture_hangs_up) {
    abx__close(&self->channel);
    ABX__TRY(abx__vsock_connect(&dialog, self->capture.control, self->capture.folder,
                                &self->channel, &self->new_frames, error));
  }
  return abx__startup_greet(&dialog, self->channel, ABX__BOOT_CONTINUE, 0, 0, error);
}

/* Without `pause`, the disks are still enough: they were flushed, and nothing in the guest runs. */
int abx__capturing_run(abx__capturing *self, abx__job *job, abx__error *error) {
  const abx__backend *backend = self->capture.machine->backend;
  abx__dialog dialog = abx__dialog_begin(STEP_MS);
  int rc = backend->pause ? backend->pause(&dialog, &self->capture, error) : 0;
  if (rc == 0) rc = save_memory(self, job, error);
  if (rc == 0) rc = self->spec.while_paused(self->spec.user, error);
  ABX__TRY(go_on(self, error));
  self->guest_goes_on = true;
  return rc;
}

int abx__capture_open(abx__startup *startup, abx__error *error) {
  abx__machine *machine = &startup->machine;
  abx__saved *saved = &startup->template.saved;
  abx__cur state = abx__cur_of(startup->captured.state.data, startup->captured.state.len);
  uint32_t format = abx__cur_u32(&state);
  const char *vmm = abx__cur_string(&state);
  bool kvm = abx__cur_u8(&state);
  const char *template = abx__cur_string(&state);
  saved->vmm_version = abx__cur_u32(&state);
  abx__cur devices = abx__cur_blob(&state);
  if (format != FORMAT || !abx__cur_done(&state))
    return abx__fail(error, ABX_ENOTSUP, "its memory was saved by another version of agentbox");

  /* An explicit choice comes first, then what the VM ran on before, then what is best now. */
  abx__vmm_choice choice = startup->choice, then;
  ABX__TRY(abx__vmm_choice_init(&then, vmm, kvm ? "kvm" : "tcg", error));
  if (!choice.named) choice.named = then.named;
  if (choice.accel == ABX__ACCEL_BEST) choice.accel = then.accel;
  ABX__TRY(abx__startup_choose(startup, &choice, error));
  if (strcmp(template, template_name(startup, (char[NAME_MAX]){0})) != 0)
    return abx__fail(error, ABX_ENOTSUP,
                     "its memory was saved under another VMM, accelerator, processor, kernel, "
                     "busybox or version of agentbox");
  if (lseek(startup->captured.memory, 0, SEEK_END) != (off_t)machine->memory)
    return abx__fail(error, ABX_EPROTO, "its memory has been cut short");
  saved->live = true;
  abx__buf_add(&saved->devices, devices.at, devices.left);
  startup->template.memory = fcntl(startup->captured.memory, F_DUPFD_CLOEXEC, 0);
  if (startup->template.memory < 0) return abx__fail_errno(error, "cannot open its memory");
  return saved->devices.bad ? abx__fail_memory(error) : 0;
}
