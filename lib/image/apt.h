/* Declares what downloading a kernel and making the `debian` image need of the host's APT. */
#pragma once

#include "loop/child.h"

#define ABX__SYSTEM_PATH "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* Blocking. Runs apt, or a program that uses it, in `folder` and with only what apt needs of the
 * environment. */
int abx__apt_run(abx__job *job, const char *const *argv, const char *folder, uint64_t timeout_ms,
                 abx__buf *out, abx__error *error);
