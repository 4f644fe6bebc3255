/* Turns an image's layers into one ext4 disk, in a single pass over each. Blocking. */
#pragma once

#include "loop/job.h"

#define ABX__MAX_IMAGE_SIZE (UINT64_C(64) << 30)
enum { ABX__MAX_LAYERS = 512 };

/* `paths` are tar files, plain or compressed, lowest first. Device nodes are left out. */
int abx__layers_flatten(abx__job *job, const char *const *paths, size_t count, const char *disk,
                        abx__error *error);
