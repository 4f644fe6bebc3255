/* What a mount server shows: a tree in memory, with files and folders of the host grafted on. */
#pragma once

#include <sys/types.h>

#include "core/buf.h"

typedef enum abx__graft_kind {
  ABX__GRAFT_FOLDER, /* its children, and behind them those of `host` if that is set */
  ABX__GRAFT_FILE,   /* `data` */
  ABX__GRAFT_LINK,   /* `data` is its text */
  ABX__GRAFT_HOST_FILE,
  ABX__GRAFT_HIDDEN, /* covers what the host has under this name */
} abx__graft_kind;

typedef struct abx__graft {
  struct abx__graft *children, *next;
  abx__graft_kind kind;
  char *host;      /* absolute, with no link in it */
  bool links_only; /* of what `host` holds, only its links are shown */
  const uint8_t *data;
  size_t len;
  bool owns_data;
  uint32_t number, mode, uid, gid;
  char name[];
} abx__graft;

/* Zero it to start. Failure (out of memory, or a path through something that is not a folder)
 * sticks: build the whole tree, then look at `bad`. */
typedef struct abx__graft_tree {
  abx__graft *root;
  uint32_t count;
  bool bad;
} abx__graft_tree;

/* Each makes the folders above `path`, replaces what is there, and returns NULL on failure.
 * A folder that is already there keeps its content. */
abx__graft *abx__graft_folder(abx__graft_tree *tree, const char *path, uint32_t mode);
abx__graft *abx__graft_file(abx__graft_tree *tree, const char *path, const void *data, size_t len);
abx__graft *abx__graft_text(abx__graft_tree *tree, const char *path, const char *text);
/* `data` must outlive the tree. */
abx__graft *abx__graft_borrowed(abx__graft_tree *tree, const char *path, const void *data,
                                size_t len, uint32_t mode);
/* Takes the content of `buf`. */
abx__graft *abx__graft_buf(abx__graft_tree *tree, const char *path, abx__buf *buf);
abx__graft *abx__graft_link(abx__graft_tree *tree, const char *path, const char *target);
abx__graft *abx__graft_hide(abx__graft_tree *tree, const char *path);
/* Follows the links in `host`, once, now. NULL with errno set, and no failure of the tree, if the
 * host has no file or folder there. */
abx__graft *abx__graft_host(abx__graft_tree *tree, const char *path, const char *host);

const abx__graft *abx__graft_child(const abx__graft *folder, const char *name);
void abx__graft_tree_free(abx__graft_tree *tree);
