/* Manages the patches that exports leave in the logs folder. Blocking. */
#pragma once

#include "box/changes/export_pipeline.h"

/* Set `fd` to -1. Close it even after a failure. */
typedef struct abx__saved_patch {
  char path[PATH_MAX];
  int fd;
  off_t start;
} abx__saved_patch;

/* Writes the files that the pipeline takes. */
int abx__saved_patch_write(const abx__pipeline *pipeline, abx__job *job, abx__saved_patch *patch,
                           abx__error *error);
/* Takes back what was written unless it was `exported`, and otherwise trims the earlier patches. */
void abx__saved_patch_close(const abx__pipeline *pipeline, abx__saved_patch *patch, bool exported);
