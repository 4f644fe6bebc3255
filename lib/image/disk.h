/* Reads a stored image's disk. The host wrote it, and no guest could change it. Blocking. */
#pragma once

#include <limits.h>

#include "core/buf.h"

typedef struct abx__image_disk abx__image_disk;

typedef struct abx__image_file {
  char path[PATH_MAX]; /* with links resolved; "" is the root */
  uint32_t inode;      /* 0 if the image has nothing there */
  uint32_t mode, uid, gid;
} abx__image_file;

int abx__image_disk_open(const char *path, abx__image_disk **out, abx__error *error);
/* Accepts NULL. */
void abx__image_disk_close(abx__image_disk *disk);

/* Where `path` leads, as the guest would see it. A link at its end is followed only with `follow`.
 * False if nothing can be there: the way leads through a file or too many links. */
bool abx__image_disk_find(abx__image_disk *disk, const char *path, bool follow,
                          abx__image_file *out);
bool abx__image_disk_has_program(abx__image_disk *disk, const char *path);
/* Appends a regular file. False if there is none; too large a one sets out->bad. */
bool abx__image_disk_read(abx__image_disk *disk, const char *path, abx__buf *out);
