/* Checks the files that a git configuration includes. libgit2 opens whatever is named there, and
 * would wait for ever on a FIFO or a terminal. Blocking. */
#pragma once

#include "core/error.h"

/* Fails unless the file `name` in `folder`, and each that it may include, is safe to open. */
int abx__git_check_includes(const char *folder, const char *name, abx__error *error);
