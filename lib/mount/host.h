/* Declares all of the mount server's access to the host's files, and the rules for what it shows.
 * Failures are negative errno values, as FUSE has them. */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "mount/nodes.h"
#include "os/open.h"

/* What is known of one file that the guest may see. */
typedef struct abx__mount_stat {
  const abx__vfs_entry *vfs_entry;
  bool from_host;
  abx__file_identity identity;
  abx__file_status info;
} abx__mount_stat;

/* A folder, for the length of one request. */
typedef struct abx__mount_folder {
  const abx__vfs_entry *vfs_entry;
  const abx__vfs_entry *nearest; /* that, or the one that it lies beneath */
  int fd;                        /* -1 if it has no host side */
  char path[PATH_MAX];
} abx__mount_folder;

/* Whether one of the options' hidden paths is `path`, or lies above it. */
bool abx__mount_is_hidden(const abx__mount_options *options, const char *path);
/* Whether one lies beneath `folder`. */
bool abx__mount_holds_hidden(const abx__mount_options *options, const char *folder);

/* The entry that a node is, or is nearest beneath. */
const abx__vfs_entry *abx__mount_entry_of(const abx__mount_node *node);

int abx__mount_folder_open(const abx__mount_options *options, const abx__mount_node *node,
                           abx__mount_folder *out);
/* -ENOENT for what is hidden. */
int abx__mount_folder_find(const abx__mount_options *options, const abx__mount_folder *folder,
                           const char *name, abx__mount_stat *out);
/* Appends each name that may be in it, with its NUL. */
int abx__mount_folder_names(const abx__mount_folder *folder, abx__buf *names);

/* Whether it is a file that is mounted by itself. The guest cannot look its name up again, so it
 * stands for whatever file the host has there now. */
bool abx__mount_is_lone_file(const abx__mount_options *options, const abx__mount_node *node);
/* Opens the very file that a host node stands for, to read it; -ESTALE if its path has another. */
int abx__mount_open(const abx__mount_options *options, const abx__mount_node *node,
                    abx__mount_stat *out);
/* Blanks what is secret in `data`, which was read at `offset` of the node's file `fd`. */
int abx__mount_redact(const abx__mount_options *options, const abx__mount_node *node, int fd,
                      uint64_t offset, uint8_t *data, size_t len);
int abx__mount_stat_fd(int fd, abx__mount_stat *out);
/* The same check without opening it to read; for any node. */
int abx__mount_stat_node(const abx__mount_options *options, const abx__mount_node *node,
                         abx__mount_stat *out);
