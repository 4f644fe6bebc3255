/* Waits in a job for a file lock, and tells the user who holds it. */
#pragma once

#include "loop/job.h"

enum { ABX__WAIT_NOTICE_MS = 1000 };

/* Takes flock()'s `kind` of lock on `fd`, which is open on `path`. It waits until the job is
 * cancelled, and says that it waits for `what`. If that `takes_long` by its nature, this is mere
 * progress unless the holder is suspended. */
int abx__flock_waiting(abx__job *job, int fd, int kind, const char *path, const char *what,
                       bool takes_long, abx__error *error);
/* As abx__lock(), with that wait. */
int abx__lock_waiting(abx__job *job, const char *path, const char *what, bool takes_long,
                      abx__error *error);
