/* Tells whether a failure came from this process's lack of memory or descriptors, or from its
 * input. The first passes, so it is no reason to discard a cached file or to give a VMM up. */
#pragma once

#include <errno.h>

#include "core/buf.h"

/* Ask on the thread that got `rc`, before errno changes. */
static inline bool abx__is_shortage(int rc) {
  return rc == ABX_ENOMEM || (rc == ABX_ESYS && (errno == EMFILE || errno == ENFILE));
}

/* Whether a buffer that could not take `len` more bytes lacked memory, rather than met its cap. */
static inline bool abx__buf_lacked_memory(const abx__buf *buf, size_t len) {
  size_t max = buf->max ? buf->max : ABX__BUF_DEFAULT_MAX;
  return buf->bad && buf->len <= max && len <= max - buf->len;
}
