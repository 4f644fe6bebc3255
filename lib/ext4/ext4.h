/* Makes sparse, journalled ext4 images and fills them, with no privileges and no staging tree. It
 * only ever writes a new image, and never reads one that a guest has had. All of it blocks. */
#pragma once

#include <time.h>

#include "core/error.h"

enum { ABX__EXT4_ROOT = 2 /* the top folder's inode */, ABX__EXT4_MIN_SIZE = 16 << 20 };

typedef struct abx__ext4_attributes {
  uint32_t mode; /* permission bits, 07777 */
  uint32_t uid, gid;
  struct timespec mtime, ctime;
} abx__ext4_attributes;

/* An empty image. It appears at `path` whole or not at all. */
int abx__ext4_format(const char *path, uint64_t size, uint32_t uid, uint32_t gid, uint32_t mode,
                     abx__error *error);

typedef struct abx__ext4 abx__ext4;

/* Nothing appears at `path` before abx__ext4_finish(). After any error, only free it. A full image
 * gives ABX_ELIMIT. */
int abx__ext4_create(const char *path, uint64_t size, const abx__ext4_attributes *root,
                     abx__ext4 **out, abx__error *error);
/* Also refuses a name that was added twice to one folder. */
int abx__ext4_finish(abx__ext4 *image, abx__error *error);
/* Accepts NULL. */
void abx__ext4_free(abx__ext4 *image);

/* Each adds `name` to the folder whose inode is `parent`, in any order. `inode` may be NULL.
 * With parent 0, what is not a folder gets no name: link it or discard it before finishing. */
int abx__ext4_folder(abx__ext4 *image, uint32_t parent, const char *name,
                     const abx__ext4_attributes *attributes, uint32_t *inode, abx__error *error);
int abx__ext4_symlink(abx__ext4 *image, uint32_t parent, const char *name, const char *target,
                      const abx__ext4_attributes *attributes, uint32_t *inode, abx__error *error);
int abx__ext4_hard_link(abx__ext4 *image, uint32_t parent, const char *name, uint32_t inode,
                        abx__error *error);
/* One file at a time: begin it, write all of it, and end it before adding anything else. */
int abx__ext4_begin_file(abx__ext4 *image, uint32_t parent, const char *name,
                         const abx__ext4_attributes *attributes, uint32_t *inode,
                         abx__error *error);
/* NULL data is a hole. */
int abx__ext4_write(abx__ext4 *image, const void *data, size_t len, abx__error *error);
int abx__ext4_end_file(abx__ext4 *image, abx__error *error);
int abx__ext4_fifo(abx__ext4 *image, uint32_t parent, const char *name,
                   const abx__ext4_attributes *attributes, uint32_t *inode, abx__error *error);

/* An extended attribute of any inode. It is written at the finish. */
int abx__ext4_xattr(abx__ext4 *image, uint32_t inode, const char *name, const void *value,
                    size_t len, abx__error *error);
/* Frees an inode that has no name, and erases its data. */
int abx__ext4_discard(abx__ext4 *image, uint32_t inode, abx__error *error);
