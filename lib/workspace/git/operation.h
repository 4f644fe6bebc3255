/* Finds the merge, rebase or the like that is unfinished in the user's work tree. Blocking. */
#pragma once

#include "workspace/git/repository.h"

typedef struct abx__git_operation {
  const char *name;                     /* such as "a merge"; NULL if there is none */
  char mark[2 * ABX__MAX_OID_SIZE + 1]; /* tells it from an earlier or later one */
} abx__git_operation;

abx__git_operation abx__git_operation_find(const abx__repository *repository);
