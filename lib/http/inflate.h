/* Undoes a Content-Encoding, a bounded step at a time. No I/O. */
#pragma once

#include "core/buf.h"

typedef struct abx__inflater abx__inflater;

/* NULL unless `coding` is gzip, deflate or zstd. */
abx__inflater *abx__inflater_new(const char *coding);
/* Consumes from `in`, and adds at most `max` bytes to `out`. False if the data is damaged. */
bool abx__inflater_step(abx__inflater *inflater, abx__buf *in, abx__buf *out, size_t max);
/* Whether the input may end here. */
bool abx__inflater_at_end(const abx__inflater *inflater);
void abx__inflater_free(abx__inflater *inflater);
