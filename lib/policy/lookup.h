/* What a built-in profile, and no other layer, may learn about the host while it loads.
 *
 * The agent can propose edits to the workspace, so nothing there takes part: no program, no file,
 * no PATH entry and no variable that points into it. Blocking; any one thread. */
#pragma once

#include <limits.h>
#include <lua.h>

#include "core/ctx.h"
#include "core/job.h"
#include "core/json.h"

typedef struct abx__lookup {
  const abx__folders *folders;
  abx__job *job;
  const json_t *guarded; /* resolved folders that may be a project */
  json_t *found;         /* tokens by their label; they stay in memory */
} abx__lookup;

/* May raise. Adds `require` to the globals on top of the stack. The look-ups work only while
 * `*lookup` is set, so a hook cannot call them from the loop. */
void abx__lookup_open(lua_State *L, abx__lookup *const *lookup);

/* For lookup_lua.c, and for the commands of built-in profiles' secrets. */

/* False if `path` is relative or missing, or if it or what it leads to is in the workspace. */
bool abx__lookup_resolve(const abx__lookup *lookup, const char *path, char real[PATH_MAX]);
const char *abx__lookup_variable(const abx__lookup *lookup, const char *name);
/* Searches PATH. `out` has its links unresolved, since a program may go by its name. */
bool abx__lookup_program(const abx__lookup *lookup, const char *name, char out[PATH_MAX]);
/* The process's variables, less those that name a project. The list is for free(), and borrows its
 * strings from them and from `search_path`, which starts empty. NULL when out of memory. */
const char **abx__lookup_environment(const abx__lookup *lookup, bool plain_locale,
                                     abx__buf *search_path);
/* Appends what a command prints when run in "/"; false if it fails. `inputs` ends with NULL and
 * has what the answer depends on: paths, and prefixes of variables' names. */
bool abx__lookup_output(const abx__lookup *lookup, const char **argv, const char *const *inputs,
                        abx__buf *out);
