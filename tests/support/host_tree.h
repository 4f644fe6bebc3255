/* Provides a workspace on the host for tests of export, and exports into it without a box. */
#pragma once

#include "support/unit.h"
#include "workspace/apply/plan.h"

typedef struct host_tree {
  char root[128], data[128];
} host_tree;

/* Like env_test(), without a context, and with the folder in memory where that is possible. */
int host_memory_setup(void **state);
int host_memory_teardown(void **state);
#define memory_test(function) \
  cmocka_unit_test_setup_teardown(function, host_memory_setup, host_memory_teardown)

/* Makes an empty workspace and data folder called `name` in the test's folder. */
host_tree host_tree_new(void **state, const char *name);
/* Makes the folders above it too. `mode` is git's, or permission bits for a file. */
void host_put(const char *root, const char *path, uint32_t mode, const void *data, size_t len);
void host_write(const host_tree *tree, const char *path, const char *text);
/* Every name, kind, permission and byte beneath `root`, as text for free(). */
char *host_snapshot(const char *root);
void assert_snapshot(const char *root, const char *expected);
void assert_host_file(const host_tree *tree, const char *path, const char *text);

abx__content text_content(const char *text);
abx__content link_content(const char *target);

/* Exports what is not held back, as the box "b" with the id "0123". */
int host_export(const host_tree *tree, abx__listing *listing, bool sync, abx__error *error);
/* The same for plain changes, with renames paired. Gives how many files were taken. */
int host_export_changes(const host_tree *tree, const abx__change *changes, size_t count,
                        abx__error *error);
int host_undo(const host_tree *tree, bool skip_edited, abx__error *error);
size_t host_history(const host_tree *tree);
