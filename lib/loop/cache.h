/* Declares the cache folders, which every process of the user shares and whose content can be made
 * again. Blocking. */
#pragma once

#include "loop/job.h"

/* Makes `folder` and waits, unless the job is cancelled, to be the one that builds in it. Returns a
 * descriptor that holds the lock until it is closed. */
int abx__cache_lock(abx__job *job, const char *folder, abx__error *error);
/* Marks a file or folder as just used, through its access time. */
void abx__cache_touch(const char *path);
/* Removes all but the `keep` last used entries of `folder` whose names start with `prefix`. */
void abx__cache_trim(const char *folder, const char *prefix, size_t keep);
