/* Reads the changes that `git diff-tree -z` lists. Does no I/O. */
#pragma once

#include "core/buf.h"

enum { ABX__MODE_TREE = 040000, ABX__MODE_GITLINK = 0160000 };

typedef struct abx__tree_change {
  const char *path, *old_id, *id;
  uint32_t old_mode, mode; /* 0 where there is nothing */
  bool skip_worktree;      /* for an index: the box lacks the file on purpose */
} abx__tree_change;

/* Takes the change at `*at`, cutting its fields apart in place. False if something else is there.
 */
bool abx__tree_change_take(abx__buf *text, size_t *at, abx__tree_change *out);
/* For qsort(). As in an index, a folder's name counts as ending with a slash. */
int abx__tree_change_order(const void *a, const void *b);
bool abx__tree_change_is_folder(const abx__tree_change *change);
