/* Declares the mount server, which answers a guest's FUSE requests from a virtual tree.
 *
 * It has no write operation, and opens nothing for writing. It never follows a link on the host,
 * and a name from the guest is a single component, so it stays beneath its tree. */
#pragma once

#include "mount/tree.h"
#include "wire/fuse_terms.h"

enum {
  ABX__MOUNT_MAX_REQUEST = 16 * 1024,
  ABX__MOUNT_MAX_NODES = 1024 * 1024,
  ABX__MOUNT_MAX_OPEN_FILES = 48,
  ABX__MOUNT_MAX_LISTING = 16 * 1024 * 1024, /* bytes of names in one folder */
};

/* When a file's content is searched for credentials. One that is found only as it is read is
 * listed, but cannot be opened. */
typedef enum abx__mount_search {
  ABX__SEARCH_NEVER,
  ABX__SEARCH_AT_READ,
  ABX__SEARCH_AT_LOOKUP,
} abx__mount_search;

typedef struct abx__mount_secrets abx__mount_secrets;

/* All of it is borrowed for the server's life. */
typedef struct abx__mount_options {
  const abx__vfs_entry *root;
  uint32_t cache_seconds;    /* how long the guest keeps what it has learnt; 0: for ever */
  bool checks_opens;         /* each open gets the file that is there now, for two more requests */
  bool public_only;          /* show only what every user of the host may read */
  uint32_t uid, gid;         /* who owns the host's files in the guest */
  const char *const *hidden; /* host folders, with no links in their paths; ends with NULL */
  const char *workspace;     /* NULL, or a host folder with no links in its path */
  abx__cur excluded;         /* what is hidden beneath that, as abx__ignores.encoded */
  size_t max_nodes;          /* 0: ABX__MOUNT_MAX_NODES */
  abx__mount_search search;
  abx__buf *journal; /* NULL, or gets what follows on abx__mount_save() as lookups change */
  /* Of a path that is the entry's `host`, or lies beneath it. May be NULL. */
  void (*before_use)(const abx__vfs_entry *entry, const char *path);
  abx__mount_secrets *secrets; /* the server sets it, in its own copy */
} abx__mount_options;

typedef struct abx__mount abx__mount;

abx__mount *abx__mount_new(const abx__mount_options *options);
void abx__mount_free(abx__mount *mount);

/* Handles the first request in `input`, and appends its reply, if it has one. Returns its length,
 * 0 if it is not whole yet, or an error after which the stream cannot go on. Reads the disk. */
int abx__mount_handle(abx__mount *mount, abx__cur input, abx__buf *replies, abx__error *error);

/* Appends what the guest has looked up, so that another server can go on where this one is. */
void abx__mount_save(const abx__mount *mount, abx__buf *out);
/* For a new mount. It shows no more than its own tree does, whatever `saved` says. */
int abx__mount_load(abx__mount *mount, abx__cur saved, abx__error *error);
