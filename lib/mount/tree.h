/* Declares the virtual tree that a mount server shows, which is held in memory and has host files
 * and folders attached. */
#pragma once

#include <sys/types.h>

#include "core/buf.h"

typedef enum abx__vfs_kind {
  ABX__VFS_FOLDER, /* its children, and behind them those of `host` if that is set */
  ABX__VFS_FILE,   /* `data` */
  ABX__VFS_LINK,   /* `data` is its text */
  ABX__VFS_HOST_FILE,
  ABX__VFS_HIDDEN, /* covers what the host has under this name */
} abx__vfs_kind;

typedef struct abx__vfs_entry {
  struct abx__vfs_entry *children, *next;
  abx__vfs_kind kind;
  char *host;      /* absolute, with no link in it */
  bool links_only; /* of what `host` holds, only its links are shown */
  /* What `host` holds is the user's own and not the system's. It belongs to `uid` and `gid`, need
   * not be public, and is searched for credentials as it is read. */
  bool is_personal;
  const uint8_t *data;
  size_t len;
  bool owns_data;
  uint32_t number, mode, uid, gid;
  char name[];
} abx__vfs_entry;

/* Zero it to start. Failure (out of memory, or a path through something that is not a folder)
 * sticks: build the whole tree, then look at `bad`. */
typedef struct abx__vfs {
  abx__vfs_entry *root;
  uint32_t count;
  bool bad;
} abx__vfs;

/* Each makes the folders above `path`, replaces what is there, and returns NULL on failure.
 * A folder that is already there keeps its content. */
abx__vfs_entry *abx__vfs_folder(abx__vfs *tree, const char *path, uint32_t mode);
abx__vfs_entry *abx__vfs_file(abx__vfs *tree, const char *path, const void *data, size_t len);
abx__vfs_entry *abx__vfs_text(abx__vfs *tree, const char *path, const char *text);
/* `data` must outlive the tree. */
abx__vfs_entry *abx__vfs_borrowed(abx__vfs *tree, const char *path, const void *data, size_t len,
                                  uint32_t mode);
/* Takes the content of `buf`. */
abx__vfs_entry *abx__vfs_buf(abx__vfs *tree, const char *path, abx__buf *buf);
abx__vfs_entry *abx__vfs_link(abx__vfs *tree, const char *path, const char *target);
abx__vfs_entry *abx__vfs_hide(abx__vfs *tree, const char *path);
/* Follows the links in `host`, once, now. NULL with errno set, and no failure of the tree, if the
 * host has no file or folder there. */
abx__vfs_entry *abx__vfs_host(abx__vfs *tree, const char *path, const char *host);

const abx__vfs_entry *abx__vfs_child(const abx__vfs_entry *folder, const char *name);
/* Whether nothing is at `path`, and nothing but folders is on the way to it. */
bool abx__vfs_is_free(const abx__vfs *tree, const char *path);
void abx__vfs_free(abx__vfs *tree);
