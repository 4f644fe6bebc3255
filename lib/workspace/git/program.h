/* Runs the host's own git, for what only git can say of a repository. Blocking. */
#pragma once

#include "core/buf.h"
#include "loop/job.h"

/* Appends the output of `git ARGS` in the repository at `top`, or in none if that is NULL. `args`
 * ends with NULL, and must be a command that only reads and applies no filter. No hook, pager,
 * monitor or fetch runs, whatever the repository configures. ABX_ENOENT if git is not installed. */
int abx__git_run(abx__job *job, const char *top, const char *const *args, abx__buf *out,
                 abx__error *error);
