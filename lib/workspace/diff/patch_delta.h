/* Encodes git's binary deltas, for files that were edited in place or appended to. Blocking. */
#pragma once

#include "workspace/file/content.h"

/* The size of the delta that makes `to` of `from`, or 0 if it would save little. */
int abx__delta_size(const abx__content *from, const abx__content *to, uint64_t *out,
                    abx__error *error);
int abx__delta_stream(const abx__content *from, const abx__content *to, abx__content_sink sink,
                      void *user, abx__error *error);
