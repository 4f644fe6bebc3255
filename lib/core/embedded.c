/* Looks up the files that are built into the library. */
#include "core/embedded.h"

#include <string.h>

const abx__embedded *abx__embedded_find(const char *name) {
  for (const abx__embedded *file = abx__embedded_files; file->name; file++) {
    if (strcmp(file->name, name) == 0) return file;
  }
  return NULL;
}
