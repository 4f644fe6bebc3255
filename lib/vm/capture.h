/* Captures a running VM, and starts a VM from what was captured. That has the form of a template: a
 * sparse file of the guest's memory, and the rest as the back end saved it. Blocking. */
#pragma once

#include "vm/startup.h"

/* One capture of the VM that `startup` started. */
typedef struct abx__capturing {
  abx__capture_spec spec;
  abx__capture capture;
  const abx__startup *startup;
  int channel;        /* a copy of the spec's, or a new one */
  int new_frames;     /* -1 unless the back end `capture_hangs_up`, when `channel` is new too */
  bool guest_goes_on; /* else it must be ended */
} abx__capturing;

int abx__capturing_run(abx__capturing *self, abx__job *job, abx__error *error);

/* Sets `startup->template` and its machine from `startup->captured`, or says why they do not fit.
 */
int abx__capture_open(abx__startup *startup, abx__error *error);

/* capture_memory.c, for a VMM that maps `base` privately: writes that, with the pages which the VMM
 * has changed since, to `memory`. `is_same_vmm` must fail unless the VMM still lives. */
int abx__capture_private_memory(const abx__capture *capture, abx__dialog *dialog,
                                int (*is_same_vmm)(abx__dialog *dialog, const abx__capture *capture,
                                                   abx__error *error),
                                abx__error *error);
