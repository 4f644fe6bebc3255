/* Makes the guest's first file system, which has our agent as /init and the modules that every box
 * needs. */
#pragma once

#include "image/image.h"

/* Raised whenever the same parts give another archive. */
enum { ABX__INITRAMFS_REVISION = 1 };

/* Blocking. Appends the archive. ABX_ENOENT names a driver that the kernel lacks. `busybox` may be
 * NULL. */
int abx__initramfs_build(abx__cur agent, const abx__busybox *busybox, const char *module_tree,
                         abx__buf *out, abx__error *error);
/* Whether the file at `path` ends as an archive does. */
bool abx__initramfs_whole(const char *path);
