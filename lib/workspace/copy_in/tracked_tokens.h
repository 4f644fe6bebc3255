/* Handles tokens in credential files that git tracks, or once did. They go in only if the user says
 * so. */
#pragma once

#include "workspace/copy_in/scan.h"

/* The tokens of some files, to be asked about together. Zero it to start. */
typedef struct abx__tracked_tokens {
  json_t *subjects;
  abx__mentions files;
} abx__tracked_tokens;

typedef enum abx__tracked_verdict {
  ABX__TRACKED_HARMLESS,
  ABX__TRACKED_SUSPECT, /* it may hold a key or a password, but has no token of a known format */
  ABX__TRACKED_TOKEN,
} abx__tracked_verdict;

/* Adds the tokens of a file whose name abx__credential_by_name() knows. Returns a verdict, or an
 * error. */
int abx__tracked_tokens_add(abx__tracked_tokens *tokens, const char *path, const void *data,
                            size_t len, abx__error *error);
/* Returns 1 if all may go in, 0 if not, or an error, and empties `tokens`. `repository` is the top
 * of the one whose history has them, or NULL if they are in the workspace's files. */
int abx__tracked_tokens_approve(abx__tracked_tokens *tokens, abx__scan *scan,
                                const char *repository, abx__error *error);
void abx__tracked_tokens_free(abx__tracked_tokens *tokens);

/* For such a file of the workspace, `name` in `folder_fd`. Returns whether it goes in, or an error.
 */
int abx__scan_tracked_credential(abx__scan *scan, int folder_fd, const char *name, const char *path,
                                 abx__error *error);
