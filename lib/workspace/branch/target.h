/* Reads and moves the branch of the user's that an export goes to. Blocking. */
#pragma once

#include "workspace/git/repository.h"

/* `name` is without "refs/heads/". Returns 1, 0 if there is no such branch, or an error. */
int abx__target_read(const abx__repository *repository, abx__job *job, const char *name,
                     git_oid *out, abx__error *error);
/* Whether its last move was by release 0.1.0's export, which kept no list of its branches. */
bool abx__target_is_from_old_export(const abx__repository *repository, const char *name);
/* Returns 1 if one of the repository's work trees is on it, 0 if not, or an error. */
int abx__target_is_checked_out(const abx__repository *repository, abx__job *job, const char *name,
                               abx__error *error);
/* Fails unless it is at `old`. A zero id stands for no branch. */
int abx__target_move(const abx__repository *repository, abx__job *job, const char *name,
                     const git_oid *old, const git_oid *new, const char *message,
                     abx__error *error);

/* An id in hex, and back. A zero id gives NULL. */
json_t *abx__id_text(const git_oid *id);
bool abx__id_read(const char *hex, git_oid *out);
#define ABX__ID_HEX(id) git_oid_tostr((char[ABX__OID_HEX_SIZE]){0}, ABX__OID_HEX_SIZE, (id))
