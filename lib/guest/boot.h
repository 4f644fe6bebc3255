/* The steps of guest_boot(). */
#pragma once

#include "guest/guest.h"

/* Set-up that is the same for every box. It runs before the template is taken, so it costs a start
 * nothing, and it must not use the time, random numbers or a disk. */
typedef struct guest_early {
  void (*run)(void);
} guest_early;
#define GUEST_EARLY(id, ...) GUEST_REGISTER(guest_early, id, __VA_ARGS__)

/* Finds the disk slots and takes their driver away, so that the template knows of no disk. */
void guest_disks_park(void);
/* Makes the first `count` slots /dev/vda, /dev/vdb and so on. */
void guest_disks_attach(uint32_t count);
