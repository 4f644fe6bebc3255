/* Keeps an image's file names while its layers are applied. It is only memory: no path in a layer
 * ever reaches the host's file system. */
#pragma once

#include <stdbool.h>

#include "ext4/ext4.h"

/* What is not a folder. Its content is already on the disk, in an inode with no name. */
typedef struct abx__tree_file {
  uint32_t inode, names;
  struct abx__tree_file *next;
  char target[]; /* of a link, else empty */
} abx__tree_file;

typedef struct abx__tree_node {
  const char *name;
  struct abx__tree_node *parent;
  abx__tree_file *file; /* NULL for a folder */
  size_t layer;         /* the last that wrote it, or anything beneath it */
  /* Of a folder: */
  void *children;
  abx__ext4_attributes attributes;
  uint8_t *xattrs; /* a name and a value each, as counted fields */
  size_t xattrs_len;
} abx__tree_node;

typedef struct abx__tree {
  abx__tree_node root;
  abx__tree_file *files;
  size_t layer, node_count;
} abx__tree;

#define ABX__WHITEOUT ".wh."

enum { ABX__TREE_MAX_NODES = 4000000 };

void abx__tree_init(abx__tree *tree);
void abx__tree_free(abx__tree *tree);
/* Finds the folder that holds `path`, as a process in the image would, and puts the last component
 * in `name`, which is empty for the root. With `create`, missing folders are made. The result is
 * NULL if one is missing, or if the path leads through a whiteout, as those of aufs's own folders
 * do. */
int abx__tree_parent(abx__tree *tree, const char *path, bool create, abx__tree_node **out,
                     char name[256], abx__error *error);
abx__tree_node *abx__tree_child(const abx__tree_node *folder, const char *name);
/* Puts `file`, or with NULL a folder, in place of what is there. A folder keeps its entries. */
int abx__tree_put(abx__tree *tree, abx__tree_node *folder, const char *name, abx__tree_file *file,
                  abx__tree_node **out, abx__error *error);
abx__tree_file *abx__tree_new_file(abx__tree *tree, uint32_t inode, const char *target);
/* Removes what lower layers put at `node` and beneath it, or with `keep_self` only beneath it. */
void abx__tree_white_out(abx__tree *tree, abx__tree_node *node, bool keep_self);
int abx__tree_write(abx__tree *tree, abx__ext4 *disk, abx__error *error);
