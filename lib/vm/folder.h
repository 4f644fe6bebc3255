/* Manages the working folder of a VMM that takes paths, not descriptors. It makes its sockets and
 * writes its state there, so nothing in it is trusted. Blocking. */
#pragma once

#include "core/fs.h"

typedef struct abx__vmm_folder {
  char *path; /* NULL until it is made */
  int fd;
} abx__vmm_folder;

/* Makes an empty one in `parent`, or with NULL among the temporary files, in place of the last. */
int abx__vmm_folder_renew(abx__vmm_folder *folder, const char *parent, abx__error *error);
void abx__vmm_folder_remove(abx__vmm_folder *folder);
/* A VMM can make nothing in a sealed one, since its jail lets it change no mode. Does not block. */
void abx__vmm_folder_seal(int folder, bool sealed);

int abx__vmm_file_put(int folder, const char *name, abx__cur content, abx__error *error);
/* Appends the file to `out`, and removes it. */
int abx__vmm_file_take(int folder, const char *name, abx__buf *out, abx__error *error);
