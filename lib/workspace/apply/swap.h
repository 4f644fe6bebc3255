/* Declares the steps of an export inside the workspace. workspace/apply/journal.h puts them in
 * order. */
#pragma once

#include "loop/job.h"
#include "workspace/apply/edits.h"

typedef struct abx__swap {
  abx__job *job;
  int root;
  const char *token;       /* makes the temporary names unique */
  const abx__edits *edits; /* completed */
} abx__swap;

/* The temporary name of an edit's new content, in its anchor folder: a token and its index. */
#define ABX__STAGED_NAME ABX__TEMPORARY_PREFIX "%s-%zu"

/* Writes `content` under the edit's temporary name, and checks it against `after`. */
int abx__swap_stage(const abx__swap *swap, size_t index, const abx__content *content, bool flush,
                    abx__error *error);
/* Puts the staged files in place. ABX_ESTALE if a path does not hold its `before`. */
int abx__swap_all(const abx__swap *swap, abx__error *error);
/* Takes back as much of abx__swap_all() as was done. It may be cut short and run again. */
int abx__swap_back(const abx__swap *swap, abx__error *error);
/* Removes the temporary files. */
int abx__swap_clean(const abx__swap *swap, abx__error *error);
/* Puts the folders that the edits touch on disk. */
int abx__swap_flush(const abx__swap *swap, abx__error *error);
