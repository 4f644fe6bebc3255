/* Reads and edits trees under either hash. Blocking. */
#pragma once

#include "workspace/git/odb.h"

typedef struct abx__git_tree {
  abx__tree_entry *entries; /* by name */
  size_t count;
  abx__buf bytes, entry_memory;
} abx__git_tree;

/* A NULL id gives an empty tree. Free it even after a failure. */
int abx__git_tree_read(abx__odb *odb, const abx__oid *id, abx__git_tree *out, abx__error *error);
void abx__git_tree_free(abx__git_tree *tree);
/* NULL if there is none. */
abx__tree_entry *abx__git_tree_find(const abx__git_tree *tree, const char *name);

/* Holds the trees on the way to the last path, since the next is most often beside it. Set `odb`,
 * and zero the rest. */
typedef struct abx__git_tree_finder {
  abx__odb *odb;
  abx__buf levels;
} abx__git_tree_finder;

/* Returns 1, 0 if the tree `root` has no such path, or an error. The entry has no name. */
int abx__git_tree_find_path(abx__git_tree_finder *finder, const abx__oid *root, const char *path,
                            abx__tree_entry *out, abx__error *error);
void abx__git_tree_finder_free(abx__git_tree_finder *finder);

/* Writes the tree `id` with these edits, and replaces `id` with the result's. Each has a path for
 * its name, and removes what is there if its mode is 0. The edits within one folder must be
 * together. */
int abx__git_tree_edit(abx__odb *odb, abx__oid *id, const abx__tree_entry *edits, size_t count,
                       abx__error *error);
