/* Manages libgit2's process-wide state. */
#pragma once

#include "core/error.h"

/* Call it before anything of libgit2. Blocking the first time; any thread. */
int abx__git_start(abx__error *error);
