/* Reads and moves the branch of the user's that an export goes to. Blocking. */
#pragma once

#include "workspace/git/repository.h"

/* `name` is without "refs/heads/". Returns 1, 0 if there is no such branch, or an error. */
int abx__target_read(const abx__repository *repository, abx__job *job, const char *name,
                     abx__oid *out, abx__error *error);
/* Whether its last move was by release 0.1.0's export, which kept no list of its branches. */
bool abx__target_is_from_old_export(const abx__repository *repository, const char *name);
/* Returns 1 if a work tree is on it, or is rebasing or bisecting it; 0 if not; or an error. */
int abx__target_is_checked_out(const abx__repository *repository, abx__job *job, const char *name,
                               abx__error *error);
/* Fails unless it is at `old`. A zero id stands for no branch. */
int abx__target_move(const abx__repository *repository, abx__job *job, const char *name,
                     const abx__oid *old, const abx__oid *new, const char *message,
                     abx__error *error);

/* An id of either hash in hex, and back. A zero id gives NULL. */
json_t *abx__id_text(const abx__oid *id);
bool abx__id_read(const char *hex, abx__oid *out);
const char *abx__id_hex(char out[2 * ABX__MAX_OID_SIZE + 1], const abx__oid *id);
#define ABX__ID_HEX(id) abx__id_hex((char[2 *ABX__MAX_OID_SIZE + 1]){0}, (id))
