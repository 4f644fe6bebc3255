/* Declares what the `host` image takes from the host's package manager. Blocking. */
#pragma once

#include "mount/tree.h"

bool abx__host_has_dpkg(void);
/* Whether every user may enter each folder above `path`. */
bool abx__is_reachable_by_all(const char *path);

/* Adds, wherever `tree` has nothing yet, what dpkg's packages put into /etc and /var: their
 * folders, their public files that are still as they were shipped, and links to those or into /usr.
 * None of that was written at this site, so it holds no secret. */
int abx__host_add_shipped(abx__vfs *tree, const char *cache, abx__error *error);
