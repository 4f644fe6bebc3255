/* Declares the steps of guest_boot(). */
#pragma once

#include "guest/guest.h"

/* Set-up that is the same for every box. It runs before the template is taken, so it costs a start
 * nothing, and it must not use the time, random numbers or a disk. */
typedef struct guest_early {
  void (*run)(void);
} guest_early;
#define GUEST_EARLY(id, ...) GUEST_REGISTER(guest_early, id, __VA_ARGS__)

/* Sets a file of /proc/sys. A kernel may lack the setting, and works without. */
void guest_sysctl(const char *setting, const char *value);

/* Returns the channel, on which the host has been told that the guest waits. */
int guest_channel_open(void);
/* Reads a greeting. Returns the channel, which on vsock may be a new one. Blocks. */
int guest_channel_receive(int channel, void *bytes, size_t len);

bool guest_uses_vsock(void);
int guest_vsock_listen(unsigned port);
/* Waits for a connection from the host. */
int guest_vsock_accept(int listening);
/* Makes eth0 out of vsock. */
void guest_tap_start(void);

/* Makes the disk slots /dev/vda, /dev/vdb and so on, each empty for now. */
void guest_disks_park(void);
/* Whether the first slot is not empty after all. */
bool guest_disks_have_layer(void);
/* Waits until the first `count` slots show their disks. Bit i of `announced`: the VMM tells the
 * driver of disk i by itself. */
void guest_disks_attach(uint32_t count, uint32_t announced);

/* Mounts the blank layer that the template was given, with the root on it. */
void guest_root_premount(void);
/* Mounts a folder for the host to take over. Returns its /dev/fuse, which stays the mount's. */
int guest_fuse_premount(const char *folder);

/* Returns a descriptor to close once the guest has been restored, or -1. */
int guest_rehearsal_prepare(bool has_root);
