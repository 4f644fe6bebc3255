/* The end of what a VMM or a guest's console has said, for an error message. No I/O. */
#pragma once

#include "core/buf.h"

enum { ABX__LAST_WORDS_KEPT = 16 * 1024 };

/* Appends to `heard`, and drops what is oldest. */
void abx__last_words_add(abx__buf *heard, const void *data, size_t len);
/* Appends the few lines that tell most to `error`, escaped, as "; WHO said: ...". */
void abx__last_words_quote(const abx__buf *heard, const char *who, abx__error *error);
bool abx__last_words_show_panic(const abx__buf *heard);
/* Whether the last line is that of a kernel that has stopped for good. */
bool abx__last_words_show_halt(const abx__buf *heard);
