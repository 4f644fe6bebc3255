/* Keeps the last output of a VMM or a guest's console, for an error message. No I/O. */
#pragma once

#include "core/buf.h"

enum { ABX__OUTPUT_TAIL_SIZE = 16 * 1024 };

/* Appends to `heard`, and drops what is oldest. */
void abx__output_tail_add(abx__buf *heard, const void *data, size_t len);
/* Appends the few lines that tell most to `error`, escaped, as "; WHO said: ...". */
void abx__output_tail_quote(const abx__buf *heard, const char *who, abx__error *error);
bool abx__output_tail_show_panic(const abx__buf *heard);
/* Whether the last line is that of a kernel that has stopped for good. */
bool abx__output_tail_show_halt(const abx__buf *heard);
