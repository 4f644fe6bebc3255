/* Declares what a built-in profile, and no other layer, may learn about the host while it loads.
 *
 * The agent can propose edits to the workspace, so nothing there takes part: no program, no file,
 * no PATH entry and no variable that points into it. Blocking; any one thread. */
#pragma once

#include <limits.h>
#include <lua.h>

#include "core/json.h"
#include "loop/ctx.h"
#include "loop/job.h"

typedef struct abx__lookup {
  const abx__folders *folders;
  abx__job *job;
  json_t *found;         /* tokens by their label; they stay in memory */
  const char *workspace; /* the last that a layer has named so far, or NULL */
  bool is_finishing;     /* the policy is settled, so the project's files can no longer widen it */
} abx__lookup;

/* May raise. Adds `require` to the globals on top of the stack. The look-ups work only while
 * `*lookup` is set, so a hook cannot call them from the loop. */
void abx__lookup_open(lua_State *L, abx__lookup *const *lookup);

/* For lookup_lua.c. */

/* [{key, value, is_users}] for the workspace's repository, or NULL after an error. This alone reads
 * something of the project's: the file .git/config, which no export can change. */
json_t *abx__lookup_git_settings(const abx__lookup *lookup, abx__error *error);
/* False if `path` is relative or missing, or comes from a project. */
bool abx__lookup_resolve(const char *path, char real[PATH_MAX]);
/* Searches PATH, unless `name` is a path. */
bool abx__lookup_program(const char *name, char out[PATH_MAX]);
/* Appends what a command prints when run in "/"; false if it fails. `inputs` ends with NULL and
 * has what the answer depends on: paths, and prefixes of variables' names. */
bool abx__lookup_output(const abx__lookup *lookup, const char **argv, const char *const *inputs,
                        abx__buf *out);
