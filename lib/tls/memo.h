/* Caches a few blobs by name, each for a limited time. The least recently used goes first. */
#pragma once

#include "core/buf.h"
#include "core/list.h"

enum { ABX__MEMO_ENTRIES = 256 };

/* Zero it to start. */
typedef struct abx__memo {
  abx__list entries;
} abx__memo;

/* Empty if there is none. Borrowed until the next call. */
abx__cur abx__memo_get(abx__memo *memo, const char *name);
/* Out of memory, it only forgets. */
void abx__memo_put(abx__memo *memo, const char *name, const void *data, size_t len,
                   int64_t seconds);
void abx__memo_drop(abx__memo *memo, const char *name);
void abx__memo_free(abx__memo *memo);
