/* Declares what the jails of VMMs and of helpers share: Landlock rules and resource limits. */
#pragma once

#include <stdint.h>

/* A ruleset that allows no file, or -1 with errno. Only where abx__landlock_version() is not 0. */
int abx__landlock_new(void);
/* A rule that cannot be added only leaves the process with fewer rights. A folder can be listed. */
void abx__landlock_allow(int ruleset, int fd, uint64_t rights);
void abx__landlock_allow_path(int ruleset, const char *path, uint64_t rights);
/* The right to change a file's size, or 0 where Landlock does not guard that. */
uint64_t abx__landlock_truncate(void);

/* Lowers a limit for good. Returns 0, or -1 with errno. */
int abx__lower_limit(int resource, uint64_t most);
