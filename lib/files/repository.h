/* The user's git repositories, opened for reading. libgit2 runs no hook, filter program or other
 * configured command, so one of another owner may be read; it can still lead to other repositories,
 * as it does for git. None of libgit2's process-wide options is changed. Blocking. */
#pragma once

#include <git2.h>

#include "core/fs.h"

enum { ABX__OID_SIZE = 20, ABX__OID_HEX_SIZE = 2 * ABX__OID_SIZE + 1 };
enum { ABX__MAX_LFS_POINTER = 1024 };

typedef struct abx__repository {
  char *path;   /* of its top within the workspace; "" also if that is above the workspace */
  char *prefix; /* the way from its top down to the workspace, such as "packages/app/", or "" */
  char *top;    /* on the host */
  git_repository *git;
  git_config *config;
  git_index *index;
  struct timespec index_time; /* zero if the index could not be read and stands in for HEAD */
} abx__repository;

/* Opens what `top`/.git is or points to. ABX_ENOENT if there is nothing of that name. */
int abx__repository_open_git(const char *top, git_repository **out, abx__error *error);
/* The same, with its configuration and index. */
int abx__repository_open(const char *top, const char *path, const char *prefix,
                         abx__repository **out, abx__error *error);
/* Accepts NULL. */
void abx__repository_free(abx__repository *repository);

/* For a folder: whether it is a submodule, or anything beneath it is tracked. */
bool abx__repository_tracks(const abx__repository *repository, const char *path, bool is_folder);

/* Turns a result of libgit2 into 0, or an error that starts with `what`. */
int abx__git_check(int result, const char *what, abx__error *error);
