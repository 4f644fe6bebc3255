/* Makes holes in files, and copies files with their holes. Blocking. */
#pragma once

#include <stdint.h>

#include "core/error.h"

/* Frees the range, which then reads as zeros. Where the file system cannot, nothing happens. */
void abx__punch_hole(int fd, uint64_t at, uint64_t len);
/* Copies a file to a new one, keeping its holes. */
int abx__copy_sparse(const char *from, const char *to, abx__error *error);
/* Copies what `to` lacks, keeping holes. `from` is a file or a folder; a missing one is no error.
 */
int abx__tree_copy(const char *from, const char *to, abx__error *error);
