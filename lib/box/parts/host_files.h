/* Reads the entries of `files` that come from the host, at each start. Blocking. */
#pragma once

#include "box/box.h"
#include "mount/copy.h"

typedef struct abx__host_files {
  /* Given: `hidden`, `uid` and `gid` of `copy`, and where the folders go. */
  abx__copy copy;
  abx__vfs *tree;

  json_t *folders; /* guest paths; the copy of each is ABX__COPIES_FOLDER/INDEX in `tree` */
  json_t *files;   /* each {path, mode, content}, or only {path} if the host has none to give */
} abx__host_files;

#define ABX__COPIES_FOLDER "copies"

/* Also tells the user what stayed out, and the policy's notices. Free it even after a failure. */
int abx__host_files_read(abx__host_files *self, abx_box *box, abx__job *job, abx__error *error);
void abx__host_files_free(abx__host_files *self);
