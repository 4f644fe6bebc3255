/* Gives access to the files that are built into the library: "guest", and "profiles/NAME.lua". */
#pragma once

#include <stddef.h>

typedef struct abx__embedded {
  const char *name;
  const unsigned char *start, *end;
} abx__embedded;

/* Ends with a NULL name. */
extern const abx__embedded abx__embedded_files[];

const abx__embedded *abx__embedded_find(const char *name);
