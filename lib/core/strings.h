/* Declares a read-only list of strings, which borrows them. A zeroed list is empty. */
#pragma once

#include "core/json.h"

typedef struct abx__strings {
  const char *const *items; /* ends with NULL, unless it is NULL itself */
  size_t count;
} abx__strings;

bool abx__strings_contain(abx__strings list, const char *text);
/* NULL when out of memory. */
json_t *abx__strings_to_json(abx__strings list);
