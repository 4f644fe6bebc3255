/* The steps of guest_boot(). */
#pragma once

#include "guest/guest.h"

/* Set-up that is the same for every box. It runs before the template is taken, so it costs a start
 * nothing, and it must not use the time, random numbers or a disk. */
typedef struct guest_early {
  void (*run)(void);
} guest_early;
#define GUEST_EARLY(id, ...) GUEST_REGISTER(guest_early, id, __VA_ARGS__)

/* Makes the disk slots /dev/vda, /dev/vdb and so on, each empty for now. */
void guest_disks_park(void);
/* Waits until the first `count` slots show their disks. Bit i of `announced`: the VMM tells the
 * driver of disk i by itself. */
void guest_disks_attach(uint32_t count, uint32_t announced);

/* Returns a descriptor to close once the guest has been restored, or -1. */
int guest_rehearsal_prepare(void);
