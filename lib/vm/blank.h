/* Stores the content of a blank disk that a template has mounted, as runs: an offset u64 and a blob
 * each. Blocking. */
#pragma once

#include "core/buf.h"

int abx__blank_read(int disk, abx__buf *out, abx__error *error);
/* Puts a new file in the place of `path`, atomically. */
int abx__blank_write(const char *path, uint64_t size, const abx__buf *runs, abx__error *error);
