/* Groups the edits between two texts into hunks, and writes them as a unified diff does. */
#pragma once

#include "workspace/diff/compare.h"

typedef struct abx__text_diff {
  abx__lines old, new;
  abx__buf memory;
  const abx__edit *edits;
  size_t count;
} abx__text_diff;

/* Borrows the texts. Free it even after a failure. Blocking. */
int abx__text_diff_make(const abx__buf *old, const abx__buf *new, bool for_reading,
                        abx__text_diff *out, abx__error *error);
void abx__text_diff_free(abx__text_diff *diff);

/* The number of the first edit after the hunk that starts with edit `first`. */
size_t abx__hunk_end(const abx__text_diff *diff, size_t first);
void abx__hunks_write(const abx__text_diff *diff, abx__buf *out);
