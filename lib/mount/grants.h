/* Declares how a mount's helper chooses the files that its jail lets it read.
 *
 * Landlock cannot leave a path out of a folder that it allows. So a folder that has one of the
 * options' hidden paths beneath it is only listed, and its other entries are allowed one by one. */
#pragma once

#include "mount/mount.h"

/* Enters the jail, or ends the helper. `options` is borrowed for the helper's life. */
void abx__mount_confine(const abx__mount_options *options);
/* Landlock allows a file and not its name. If `path`, which is the entry's or lies beneath it,
 * leads through one that is newer than the jail, the helper gives way to another. */
void abx__mount_check_grant(const abx__vfs_entry *entry, const char *path);
