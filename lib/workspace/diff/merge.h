/* Makes three-way merges of text. Blocking. */
#pragma once

#include "workspace/file/content.h"

/* The largest file that is diffed or merged by lines. Anything larger is treated as binary. */
#define ABX__TEXT_MAX ((size_t)8 << 20)
enum { ABX__TEXT_MAX_LINES = 250000 };

/* Appends `base` with the edits of both sides to `out`. Gives 1 when that worked, and 0 for a
 * conflict: the edits overlap, or a side is a link or binary. */
int abx__merge(const abx__content *base, const abx__content *ours, const abx__content *theirs,
               abx__buf *out, abx__error *error);

/* Loads a text file and gives 1; for a binary one it gives 0. */
int abx__load_text(const abx__content *content, abx__buf *out, abx__error *error);
