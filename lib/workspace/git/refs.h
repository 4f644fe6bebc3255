/* Reads and writes the refs of a repository in any format. Only git itself reads reftables.
 * Blocking. */
#pragma once

#include "workspace/git/repository.h"

/* Gives a new map from the name of each ref, and HEAD, to its id in hex or to "ref: NAME". From
 * reftables it also has the others, such as ORIG_HEAD, that are otherwise files beside HEAD. */
int abx__refs_read(const abx__repository *repository, abx__job *job, json_t **out,
                   abx__error *error);
/* Follows symbolic refs. False if the ref leads to no id. */
bool abx__refs_resolve(const abx__repository *repository, const json_t *refs, const char *name,
                       abx__oid *out);
/* Looks one up. Returns 1, 0 if it leads to no id, or an error. */
int abx__refs_find(const abx__repository *repository, abx__job *job, const char *name,
                   abx__oid *out, abx__error *error);
/* Whether each work tree has its own. */
bool abx__ref_is_per_worktree(const char *name);

/* Gives a new map from those of `refs` that have a reflog to its text, as a file would have it. */
int abx__refs_read_logs(const abx__repository *repository, abx__job *job, const json_t *refs,
                        json_t **out, abx__error *error);

/* Moves a ref from `old` to `new`, and fails if it is elsewhere. A zero id stands for no ref. */
int abx__refs_update(const abx__repository *repository, abx__job *job, const char *name,
                     const abx__oid *old, const abx__oid *new, const char *message,
                     abx__error *error);
