/* Turns an image's layers into one ext4 disk, in a single pass over each. Blocking. */
#pragma once

#include "loop/job.h"

#define ABX__MAX_IMAGE_SIZE (UINT64_C(64) << 30)
enum { ABX__MAX_LAYERS = 512 };

/* `paths` are tar files, plain or compressed, lowest first. Device nodes are left out. */
int abx__layers_flatten(abx__job *job, const char *const *paths, size_t count, const char *disk,
                        abx__error *error);

/* A reader of a tar file, plain or compressed, that gives names as the bytes they are. */
typedef struct abx__tar {
  struct archive *archive;
  struct archive_entry *entry;
  void *locale, *previous_locale;
} abx__tar;

/* Close it whether or not this fails, on the same thread. */
int abx__tar_open(abx__tar *tar, const char *path, abx__error *error);
/* 1 with `entry` set, 0 at the end, or an error. */
int abx__tar_next(abx__tar *tar, abx__error *error);
/* The count of the entry's bytes that were read, 0 at its end, or an error. */
ssize_t abx__tar_read(abx__tar *tar, void *data, size_t len, abx__error *error);
void abx__tar_close(abx__tar *tar);
