/* Tracks the folders whose content may be a stranger's or an agent's, so that the host takes no
 * program and no setting from them. They are the process's, as PATH is: one box's project must not
 * supply another's VMM. Any thread. */
#pragma once

#include <limits.h>

#include "core/buf.h"

/* Adds `folder`, and each repository that it lies in, for the rest of the process's life. */
int abx__projects_add(const char *folder, const char *user_home, abx__error *error);
/* False for what holds the user's or the system's own programs and settings: the home folder, /usr
 * and what is above them, and shared folders such as /tmp. `real` has its links resolved. */
bool abx__can_be_project(const char *real, const char *user_home);

/* Whether `path` is relative, or lies in a project, or any link on the way to it does. */
bool abx__from_project(const char *path);
