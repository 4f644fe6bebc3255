/* Tracks the files that a guest has looked up, by the numbers that FUSE gives them. */
#pragma once

#include "core/list.h"
#include "mount/mount.h"

/* Inode numbers are reused at once, so the time of birth is part of it. */
typedef struct abx__file_identity {
  uint64_t device, inode, born;
} abx__file_identity;

typedef struct abx__mount_node {
  struct abx__mount_node *parent, *next_alike;
  const abx__vfs_entry *vfs_entry; /* NULL for what was found in a host folder */
  /* A file or link is one file for life. A folder is whatever has its path. */
  abx__file_identity identity;
  uint64_t lookups;
  uint32_t number, serial, children;
  uint32_t type; /* S_IFDIR, S_IFREG or S_IFLNK */
  bool gone;     /* it was loaded, and this tree has nothing like it */
  char name[];
} abx__mount_node;

typedef struct abx__mount_nodes {
  abx__mount_node **numbered, **buckets; /* `capacity` of each */
  uint32_t *free_numbers;
  size_t capacity, free_count, max;
  uint32_t serial;
  abx__buf *journal; /* NULL, or where each change is appended, as a saved state may go on */
} abx__mount_nodes;

/* A device may have another number after a reboot, which a snapshot outlasts. */
static inline bool abx__same_file(const abx__file_identity *a, const abx__file_identity *b) {
  return a->inode == b->inode && a->born == b->born && (a->born || a->device == b->device);
}

/* The root gets the number 1. */
bool abx__mount_nodes_init(abx__mount_nodes *nodes, const abx__vfs_entry *root, size_t max);
void abx__mount_nodes_free(abx__mount_nodes *nodes);
/* NULL if there is none. */
abx__mount_node *abx__mount_node_at(const abx__mount_nodes *nodes, uint64_t number);
/* Counts one lookup of the node like `wanted`, adding it if need be. NULL at the cap. */
abx__mount_node *abx__mount_node_hold(abx__mount_nodes *nodes, const abx__mount_node *wanted,
                                      const char *name);
void abx__mount_node_forget(abx__mount_nodes *nodes, uint64_t number, uint64_t lookups);

void abx__mount_nodes_save(const abx__mount_nodes *nodes, abx__buf *out);
/* Into nodes that have only their root. After a failure they can only be freed. */
bool abx__mount_nodes_load(abx__mount_nodes *nodes, abx__cur saved);
