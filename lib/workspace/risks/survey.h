/* Declares what host.c and environment.c share while they look at this host's set-up. */
#pragma once

#include <limits.h>

#include "workspace/risks/risks.h"

typedef struct abx__survey {
  const abx__risk_rules *rules;
  int root;
  json_t *found;
  bool failed;        /* out of memory */
  const char *top;    /* the working tree of the repository at hand */
  const char *gitdir; /* and its git folder */
} abx__survey;

/* Notes where `path` leads, if that is in the workspace, and each link there on the way. Returns
 * the place that it leads to, or NULL. The caller may narrow that with these keys:
 *   files     a glob, from the place
 *   new       true for only files that are not there yet
 *   programs  true for only executables and links */
json_t *abx__survey_mark(abx__survey *state, const char *from, const char *path,
                         const char *reason);

/* Search paths, links from the home folder and from PATH, and shells' start-up files. */
void abx__survey_environment(abx__survey *state);
