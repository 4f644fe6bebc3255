/* Keeps uv from rebuilding a project only because it was copied into a box. Blocking. */
#pragma once

#include "mount/tree.h"

typedef struct abx__copied_project {
  const char *root;  /* on the host, with no link in it */
  int64_t copied_at; /* when its files were made and changed, as the guest sees them */
} abx__copied_project;

/* `environment` is a host folder that `tree` shows at `place`. */
void abx__restamp_uv_cache(const abx__copied_project *project, const char *environment,
                           abx__vfs *tree, const char *place);
