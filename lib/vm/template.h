/* Keeps templates, which are guests that were saved just after their first boot, in the cache's
 * templates/. Each is one read-only file: the guest's memory with holes for zeros, its devices'
 * state, the disk that it has mounted if any, and a footer. Blocking. */
#pragma once

#include "vm/backend.h"

typedef struct abx__template {
  int memory; /* read-only, or -1 */
  abx__saved saved;
} abx__template;

/* The name changes with anything that would make the template stale. What follows a dot in it
 * matters only until the guest has woken. */
int abx__template_path(const char *cache, const abx__machine *machine, char path[PATH_MAX],
                       abx__error *error);
/* 1 if there is a sound one, which fills an empty `out`; 0 if not; an error if it cannot tell. */
int abx__template_open(const char *path, uint64_t memory_size, abx__template *out,
                       abx__error *error);
/* Removes the file, unless another has taken its place since `template` was opened. */
void abx__template_discard(const char *path, const abx__template *template);
void abx__template_close(abx__template *template);

/* Returns a descriptor for the right to build. */
int abx__template_lock(abx__job *job, const char *cache, abx__error *error);
/* Under the lock. `memory` holds the guest's RAM. Evicts the least used others. */
int abx__template_store(const char *cache, const char *path, int memory, uint64_t memory_size,
                        const abx__saved *saved, abx__error *error);
