/* Makes files that have no name, and that go when their last descriptor is closed. */
#pragma once

#include "core/error.h"

/* These two return a descriptor, or -1 with errno. `label` shows only in lists of open files. */
int abx__memory_file(const char *label);
/* One that cannot grow, whoever gets its descriptor. */
int abx__empty_file(const char *label);

/* A file with this content that nobody can change, or an error code. */
int abx__sealed_file(const char *label, const void *data, size_t len, abx__error *error);
/* The same for a program, which runs as abx__path_of_fd(). */
int abx__program_file(const char *label, const void *data, size_t len, abx__error *error);

/* A file without a name in `folder`, or an error code. */
int abx__scratch_file(const char *folder, abx__error *error);
