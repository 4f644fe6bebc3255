/* Takes locks on byte ranges. They belong to an open file and not to a process. They pass to a
 * child with the descriptor, and end when its last copy is closed. */
#pragma once

#include <stdint.h>

typedef enum abx__lock_mode { ABX__UNLOCKED, ABX__SHARED_LOCK, ABX__EXCLUSIVE_LOCK } abx__lock_mode;

/* A `len` of 0 reaches past any end of the file. */
typedef struct abx__byte_range {
  uint64_t start, len;
} abx__byte_range;

/* Never waits. Returns 0, or -1 with errno, which is EAGAIN if another lock is in the way. */
int abx__range_lock(int fd, abx__lock_mode mode, abx__byte_range range);
/* Returns 1 if a lock of another open file touches `range`, 0 if none does, or -1 with errno.
 * `held`, if not NULL, gets the range of one such lock. */
int abx__range_is_locked(int fd, abx__byte_range range, abx__byte_range *held);
