/* Declares the copies of a volume that boxes other than its writer work on. All of it blocks. */
#pragma once

#include <limits.h>

#include "box/box.h"

typedef struct abx__volume_copy {
  char image[PATH_MAX];
  int lock;
  /* In seconds: what changed on the copy from `since` on is its box's work, and it may lack what
   * changed on the volume from `base` on. */
  int64_t since, base;
} abx__volume_copy;

/* Moves the disk `draft` into `folder` as a copy that is in use. */
int abx__volume_copy_add(const char *folder, const char *draft, int64_t base, abx__volume_copy *out,
                         abx__error *error);
/* Locks up to `most` of those that no box uses, oldest first. Gives how many. */
size_t abx__volume_copies_take(const char *folder, abx__volume_copy *out, size_t most);
void abx__volume_copy_release(abx__volume_copy *copy, bool deletes);
/* Gives how many there are. `size` may be NULL; their bytes on the host are added to it. */
size_t abx__volume_copies_count(const char *folder, uint64_t *size);
