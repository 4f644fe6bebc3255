/* Declares a list of paths for a message to the user: how many there are, and the first few. */
#pragma once

#include "core/buf.h"

typedef struct abx__mentions {
  size_t count;
  abx__buf text;
  bool in_full; /* it names every path, in lines that each fit in a notice */
} abx__mentions;
void abx__mention(abx__mentions *mentions, const char *path);
/* Such as "a, b, c and 4 more". Ask only once. */
const char *abx__mentions_text(abx__mentions *mentions);
