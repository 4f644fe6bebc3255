/* Chooses the VMM and the accelerator for a box. */
#include "vm/choice.h"

#include <stdlib.h>
#include <strings.h>

#include "core/text.h"

int abx__vmm_choice_init(abx__vmm_choice *choice, const char *vmm, const char *accel,
                         abx__error *error) {
  *choice = (abx__vmm_choice){0};
  ABX__TRY(abx__accel_parse(accel, &choice->accel, error));
  if (!vmm) vmm = getenv("AGENTBOX_VMM");
  if (!vmm || !*vmm || strcasecmp(vmm, "auto") == 0) return 0;
  for (size_t i = 0; i < ABX__BACKENDS; i++)
    if (strcasecmp(vmm, abx__backends[i]->name) == 0) choice->named = abx__backends[i];
  if (choice->named) return 0;
  return abx__fail(error, ABX_EINVAL,
                   "vmm is \"%s\"; use \"cloud-hypervisor\", \"firecracker\", \"qemu\" or \"auto\"",
                   ABX__SHOWN(vmm));
}

static uint32_t bit_of(const abx__backend *backend) {
  uint32_t bit = 1;
  for (size_t i = 0; i + 1 < ABX__BACKENDS && abx__backends[i] != backend; i++) bit <<= 1;
  return bit;
}

static const abx__kvm_obstacle *find_obstacle(const abx__vmm_choice *choice, const char *cache,
                                              const abx__machine *machine) {
  if (choice->failed & bit_of(machine->backend)) return &abx__kvm_boots_nothing;
  const abx__kvm_obstacle *obstacle =
      abx__kvm_check(cache, machine, choice->accel == ABX__ACCEL_KVM);
  bool no_other_way = choice->named && !machine->backend->can_emulate;
  return obstacle == &abx__kvm_boots_nothing && no_other_way ? NULL : obstacle;
}

static int try_backend(abx__vmm_choice *choice, const char *cache, const abx__backend *backend,
                       abx__machine *machine, abx__error *error) {
  ABX__TRY(abx__backend_find(backend, machine, error));
  if (machine->cpus > backend->max_cpus)
    return abx__fail(error, ABX_ENOTSUP, "%s runs at most %u cpus", backend->title,
                     backend->max_cpus);
  choice->obstacle = NULL;
  machine->kvm = false;
  if (choice->accel == ABX__ACCEL_TCG) {
    if (backend->can_emulate) return 0;
    return abx__fail(error, ABX_ENOTSUP, "%s cannot emulate; use the VMM \"qemu\"", backend->title);
  }
  choice->obstacle = find_obstacle(choice, cache, machine);
  machine->kvm = !choice->obstacle;
  if (machine->kvm || (backend->can_emulate && choice->accel == ABX__ACCEL_BEST)) return 0;
  return abx__fail(error, ABX_ENOTSUP, "%s cannot use KVM: %s; %s", backend->title,
                   choice->obstacle->why, choice->obstacle->fix);
}

/* When none will do, the last one's reason is given: that is QEMU, which distributions package. */
int abx__vmm_choice_make(abx__vmm_choice *choice, const char *cache, abx__machine *machine,
                         abx__error *error) {
  if (choice->named) return try_backend(choice, cache, choice->named, machine, error);
  int rc = -1;
  for (size_t i = 0; rc < 0 && i < ABX__BACKENDS; i++)
    rc = try_backend(choice, cache, abx__backends[i], machine, error);
  return rc;
}

bool abx__vmm_choice_has_fallback(const abx__vmm_choice *choice, const abx__machine *machine) {
  if (!machine->kvm) return false;
  return machine->backend->can_emulate ? choice->accel == ABX__ACCEL_BEST : !choice->named;
}

bool abx__vmm_choice_reject(abx__vmm_choice *choice, const abx__machine *machine) {
  if (!abx__vmm_choice_has_fallback(choice, machine)) return false;
  choice->failed |= bit_of(machine->backend);
  return true;
}

void abx__vmm_choice_confirm(const abx__vmm_choice *choice, const char *cache) {
  abx__machine machine = {0};
  for (size_t i = 0; i < ABX__BACKENDS; i++)
    if (choice->failed >> i & 1 && abx__backend_find(abx__backends[i], &machine, NULL) == 0)
      abx__kvm_remember_failure(cache, &machine);
}
