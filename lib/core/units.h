/* Handles numbers, sizes and durations as people write them; see also abx_parse_size(). */
#pragma once

#include <stdbool.h>

#define ABX__MAX_QUANTITY 1e15

/* Reads digits with an optional fraction, and the blanks round them. */
bool abx__scan_number(const char **text, double *out);
