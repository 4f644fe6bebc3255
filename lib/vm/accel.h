/* Decides whether to use KVM. /dev/kvm can open and still boot nothing, so it takes three kinds of
 * evidence: the device, the processor, and then a boot within a deadline. Blocking. */
#pragma once

#include "vm/backend.h"

typedef enum abx__accel { ABX__ACCEL_BEST, ABX__ACCEL_KVM, ABX__ACCEL_TCG } abx__accel;

/* `name` NULL: $AGENTBOX_ACCEL, else the best. */
int abx__accel_parse(const char *name, abx__accel *out, abx__error *error);

typedef struct abx__kvm_obstacle {
  const char *why, *fix;
} abx__kvm_obstacle;

/* NULL when KVM is worth trying. With `insist`, only the device is looked at. */
const abx__kvm_obstacle *abx__kvm_check(const char *cache, const abx__machine *machine,
                                        bool insist);
/* Records that a guest did not boot under KVM in this VMM, though it did in another way. That holds
 * for a week, or until the VMM or the host's kernel changes. */
void abx__kvm_remember_failure(const char *cache, const abx__machine *machine);
void abx__kvm_forget_failure(const char *cache);
/* True the first time that this obstacle is met, and when it takes another's place. */
bool abx__kvm_obstacle_is_news(const char *cache, const abx__kvm_obstacle *obstacle);

extern const abx__kvm_obstacle abx__kvm_boots_nothing;
