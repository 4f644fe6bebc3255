/* Finds the processes that hold locks, by reading /proc. Blocking. */
#pragma once

#include "loop/job.h"

enum { ABX__WAIT_NOTICE_MS = 1000 };

/* A process that has flock() on the file `path`, or 0 if none can be seen. Only for messages. */
int abx__lock_holder(const char *path);
/* The process at the other end of a Unix socket, or 0. Only for messages. */
int abx__socket_peer(int fd);
/* Whether a signal or a debugger has stopped it. */
bool abx__is_suspended(int pid);
/* "process 7", "process 7, which is suspended" or, for 0, "another process". Returns `out`. */
const char *abx__process_text(char out[48], int pid);
#define ABX__PROCESS_TEXT(pid) abx__process_text((char[48]){0}, (pid))

typedef struct abx__holder {
  int pidfd;
  bool has_flock, has_range_lock; /* the second is F_OFD_SETLK's */
} abx__holder;

/* Fills `out` with up to `max` processes that lock the file `path` or one beneath it, and gives
 * their number. Each pidfd is the caller's, and stands for the very process that has the lock. */
size_t abx__find_holders(const char *path, abx__holder *out, size_t max);

/* Takes flock()'s `kind` of lock on `fd`, which is open on `path`. It waits until the job is
 * cancelled, and says that it waits for `what`. If that `takes_long` by its nature, this is mere
 * progress unless the holder is suspended. */
int abx__flock_waiting(abx__job *job, int fd, int kind, const char *path, const char *what,
                       bool takes_long, abx__error *error);
/* As abx__lock(), with that wait. */
int abx__lock_waiting(abx__job *job, const char *path, const char *what, bool takes_long,
                      abx__error *error);
