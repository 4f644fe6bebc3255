/* Strictly checks the git objects that a guest made. */
#pragma once

#include "workspace/git/pack.h"

/* An object that another refers to. */
typedef struct abx__git_link {
  abx__oid id;
  git_object_t type;
} abx__git_link;

/* Each checks an object's syntax, and appends its abx__git_link: for a commit the tree and then the
 * parents; for a tree all but submodules. They return NULL, or what is wrong. No I/O. */
const char *abx__git_check_commit(abx__cur bytes, size_t id_size, abx__buf *links);
const char *abx__git_check_tree(abx__cur bytes, size_t id_size, abx__buf *links);

/* Goes through all that `tip` leads to and the host lacks, checking ids, types and syntax. */
typedef struct abx__git_walk {
  abx__odb *objects, *host;
  const abx__oid_set *unsure;   /* commits that count as new although the host may have them */
  const abx__oid_set *promised; /* NULL, or blobs that a partial clone lacks and need not get */
  const abx__oid *stop;         /* NULL, or a commit that counts as old although it does not */
  uint64_t max_objects, max_bytes;
  /* Gets each object after all those that it refers to. */
  int (*take)(void *user, const abx__oid *id, git_object_t type, abx__cur bytes, abx__error *error);
  void *user;
} abx__git_walk;

int abx__git_walk_new(const abx__git_walk *walk, const abx__oid *tip, abx__error *error);
