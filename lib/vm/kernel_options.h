/* Defines the part of the guest kernel's command line that every VMM gives it. */
#pragma once

#include "os/arch.h"
#include "wire/handshake.h"

/* The agent is process 1, and a panic resets the machine, which ends the VMM. Expedited RCU takes
 * tens of milliseconds off each mount and cgroup change. Huge pages would make a clone copy memory
 * that it never uses. The sysctls spare an idle guest its wake-ups. */
#define ABX__KERNEL_OPTIONS                                                                  \
  "console=" ABX__ARCH_CONSOLE                                                               \
  " quiet loglevel=3 panic=-1 oops=panic nowatchdog audit=0 "                                \
  "cryptomgr.notests rcupdate.rcu_expedited=1 transparent_hugepage=madvise init_on_alloc=0 " \
  "lsm=landlock,yama psi=0 sysctl.vm.compaction_proactiveness=0 sysctl.vm.stat_interval=10"

#define ABX__VSOCK_KERNEL_OPTIONS \
  ABX__KERNEL_OPTIONS " " ABX__ARCH_VSOCK_KERNEL_OPTIONS " " ABX__BOOT_VSOCK "=1"
