/* Declares a bare repository in a box's store that borrows the objects of one of the user's. The
 * host's git works there, where it has none of the user's settings and cannot change their
 * repository. It also keeps the commits that were made up for the box. Ids are in hex. Blocking. */
#pragma once

#include "workspace/git/repository.h"
#include "workspace/send/tree_change.h"

enum { ABX__ID_TEXT_SIZE = 2 * ABX__MAX_OID_SIZE + 1 };

typedef struct abx__shadow {
  const abx__repository *repository;
  abx__job *job;
  abx__error *error;
  char folder[PATH_MAX];
  abx__odb *odb;
} abx__shadow;

/* Set the first three members. `made_up` is NULL, or the commit that the box started from. Close it
 * even after a failure. */
int abx__shadow_open(abx__shadow *shadow, const char *store, const char *made_up);
void abx__shadow_close(abx__shadow *shadow);
/* The configuration of a bare repository with such ids. */
const char *abx__bare_config(size_t id_size);

/* Appends the output of `git ARGS`. `args` ends with NULL, and `input` may be NULL. */
int abx__shadow_run(abx__shadow *shadow, const char *const *args, const abx__buf *input,
                    abx__buf *out);
/* Accepts NULL, and any text. */
bool abx__shadow_has(abx__shadow *shadow, const char *id);
/* As abx__odb_read(). */
int abx__shadow_read(abx__shadow *shadow, const char *id, abx__buf *out);
/* Follows tags. False unless they lead to a commit. */
bool abx__shadow_peel(abx__shadow *shadow, const char *id, char out[ABX__ID_TEXT_SIZE]);
/* Whether `ancestor` is `commit` or comes before it. False if either is NULL or missing. */
bool abx__shadow_leads_to(abx__shadow *shadow, const char *commit, const char *ancestor);

/* What differs between two commits: abx__tree_change, with folders, in the order of an index. */
typedef struct abx__tree_diff {
  abx__tree_change *items;
  size_t count;
  abx__buf text, memory;
} abx__tree_diff;

/* A NULL commit has no files. Free `out` even after a failure. */
int abx__shadow_diff(abx__shadow *shadow, const char *from, const char *to, abx__tree_diff *out);
void abx__tree_diff_free(abx__tree_diff *diff);
