/* Defines the answers of a mount that a kernel asks for once and keeps. The guest agent gives them
 * in the host's place while a template is made, so they stand here for both. */
#pragma once

#include <limits.h>
#include <linux/fuse.h>
#include <stdbool.h>

#include "os/arch.h"

enum { ABX__FUSE_MINOR = 31, ABX__MOUNT_MAX_READ = 1024 * 1024 };

/* `offered` and `max_readahead` are the kernel's. `expires`: the files may change. */
static inline struct fuse_init_out abx__fuse_terms(uint32_t offered, uint32_t max_readahead,
                                                   bool expires) {
  /* Overlayfs looks up each name of a folder that the box has written to as it lists it. With
   * FUSE_READDIRPLUS_AUTO, each name after the first page would cost a request. */
  uint32_t wanted = FUSE_ASYNC_READ | FUSE_DO_READDIRPLUS | FUSE_PARALLEL_DIROPS | FUSE_MAX_PAGES |
                    FUSE_CACHE_SYMLINKS | (expires ? FUSE_AUTO_INVAL_DATA : 0);
  return (struct fuse_init_out){.major = FUSE_KERNEL_VERSION,
                                .minor = ABX__FUSE_MINOR,
                                .max_readahead = max_readahead,
                                .flags = offered & wanted,
                                .max_background = 16,
                                .congestion_threshold = 12,
                                .max_write = 4096,
                                .time_gran = 1,
                                .max_pages = ABX__MOUNT_MAX_READ / ABX__ARCH_GUEST_PAGE};
}

static inline struct fuse_statfs_out abx__fuse_space(void) {
  return (struct fuse_statfs_out){.st = {.bsize = 4096, .frsize = 4096, .namelen = NAME_MAX}};
}
