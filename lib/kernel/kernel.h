/* Declares the kernel that boxes boot, kept ready in the cache:
 *
 *   kernels/NAME/kernel.json      its release, where it came from and its size
 *   kernels/NAME/vmlinux          unpacked
 *   kernels/NAME/modules/         its whole module tree
 *   kernels/NAME/initramfs-SUM    one for each build of the guest agent, with and without busybox
 *
 * NAME is "default", or a digest of a configured kernel's path, size and time. */
#pragma once

#include "vm/vm.h"

typedef struct abx__kernel {
  abx__boot_files boot;
  char *release, *source, *modules;
} abx__kernel;

/* Blocking. `configured` is a kernel image, or NULL for $AGENTBOX_KERNEL, else the distribution's.
 * `busybox` is a program to keep in the guest's memory (wire/root.h), or NULL. Fills a zeroed
 * `out`, which needs freeing also after a failure. */
int abx__kernel_prepare(abx__job *job, const char *cache, const char *configured,
                        const char *busybox, abx__kernel *out, abx__error *error);
/* The same, but ABX_ENOENT rather than download or unpack anything, and with no initramfs. */
int abx__kernel_peek(const char *cache, const char *configured, abx__kernel *out,
                     abx__error *error);
void abx__kernel_free(abx__kernel *kernel);
