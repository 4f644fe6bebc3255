/* Makes files that have no name, and that go when their last descriptor is closed. */
#pragma once

#include "core/error.h"

/* These two return a descriptor, or -1 with errno. `label` shows only in lists of open files. */
int abx__memory_file(const char *label);
/* One that cannot grow, whoever gets its descriptor. */
int abx__empty_file(const char *label);

/* A program with this content that nobody can change. It runs as abx__descriptor_path(). */
int abx__program_file(const char *label, const void *data, size_t len, abx__error *error);
/* The path by which a process reaches its own descriptor. Returns `out`. */
const char *abx__descriptor_path(char out[32], int fd);

/* A file without a name in `folder`, or an error code. */
int abx__scratch_file(const char *folder, abx__error *error);
