/* Finds the processes that hold locks. Blocking. */
#pragma once

#include "os/process.h"

/* A process that has flock() on the file `path`, or 0 if none can be seen. Only for messages. */
int abx__lock_holder(const char *path);
/* Whether a signal or a debugger has stopped it. */
bool abx__is_suspended(int pid);
/* "process 7", "process 7, which is suspended" or, for 0, "another process". Returns `out`. */
const char *abx__process_text(char out[48], int pid);
#define ABX__PROCESS_TEXT(pid) abx__process_text((char[48]){0}, (pid))

typedef struct abx__holder {
  abx__os_process process;
  bool has_flock, has_range_lock; /* the second is one of os/range_lock.h */
} abx__holder;

/* Fills `out` with up to `max` processes that lock the file `path` or one beneath it, and gives
 * their number. Each handle is the caller's, and stands for the very process that has the lock. */
size_t abx__find_holders(const char *path, abx__holder *out, size_t max);
