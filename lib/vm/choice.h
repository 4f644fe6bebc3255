/* Chooses which VMM runs a box, and whether on KVM. Unless told otherwise, the first of these that
 * works: Cloud Hypervisor, Firecracker, QEMU on KVM, QEMU emulating. Blocking. */
#pragma once

#include "vm/accel.h"

typedef struct abx__vmm_choice {
  const abx__backend *named; /* NULL: the best */
  abx__accel accel;
  uint32_t failed;                   /* bit i: abx__backends[i] has just failed on KVM */
  const abx__kvm_obstacle *obstacle; /* why the choice fell on emulation */
} abx__vmm_choice;

/* NULL stands for $AGENTBOX_VMM and $AGENTBOX_ACCEL, else the best. */
int abx__vmm_choice_init(abx__vmm_choice *choice, const char *vmm, const char *accel,
                         abx__error *error);
/* Sets `backend`, `program` and `kvm`, for a machine that has its `cpus`. */
int abx__vmm_choice_make(abx__vmm_choice *choice, const char *cache, abx__machine *machine,
                         abx__error *error);
/* Whether there is something to try if `machine` fails. */
bool abx__vmm_choice_has_fallback(const abx__vmm_choice *choice, const abx__machine *machine);
/* The same, and the next choice avoids it. */
bool abx__vmm_choice_reject(abx__vmm_choice *choice, const abx__machine *machine);
/* Once a guest is up, the failures before it are known to be the VMMs' own, and are remembered. */
void abx__vmm_choice_confirm(const abx__vmm_choice *choice, const char *cache);
