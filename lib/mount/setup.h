/* Carries a mount's options and tree from its owner to the helper that serves it. Both are of one
 * build, so structures cross as they are, less their pointers. */
#pragma once

#include "mount/mount.h"

typedef struct abx__mount_setup {
  int fd;         /* a file that nobody can change */
  abx__buf roots; /* the host's paths that it shows, as strings */
} abx__mount_setup;

/* `out` starts as {.fd = -1}. Free it even after a failure. */
int abx__mount_setup_write(const abx__mount_options *options, abx__mount_setup *out,
                           abx__error *error);
void abx__mount_setup_free(abx__mount_setup *setup);
/* Whether `path` is there, has no link in it, and is beneath a root. Blocking. */
bool abx__mount_setup_covers(const abx__mount_setup *setup, const char *path);

/* What `out` points to lasts as long as the process. */
int abx__mount_setup_read(int fd, abx__mount_options *out, abx__error *error);
