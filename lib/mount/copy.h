/* Copies of the user's files and folders for a guest, less their credentials. Blocking.
 *
 * Unlike a mount, a copy follows links, since dotfile managers make little else. */
#pragma once

#include "mount/tree.h"
#include "workspace/path/mentions.h"

typedef struct abx__copy {
  /* Given. */
  const char *const *hidden; /* host paths without links that never go in; ends with NULL */
  uint32_t uid, gid;
  bool (*excludes)(void *user, const char *path, bool is_folder); /* may be NULL */
  void *user;

  size_t entries, bytes;
  abx__mentions credentials, links, too_large; /* what was left out, or had tokens blanked */
} abx__copy;

/* For a path that the user did not name: whether a link makes it a hidden file, a folder around
 * itself, or a program's settings. */
bool abx__copy_leads_astray(const char *host);
/* Reads a file of at most out->max bytes, with its tokens blanked. False if it stays out. */
bool abx__copy_file(abx__copy *copy, const char *host, abx__buf *out, uint32_t *mode);
/* Puts a folder at `path` in `tree`. False if it stays out. */
bool abx__copy_folder(abx__copy *copy, const char *host, abx__vfs *tree, const char *path);
void abx__copy_free(abx__copy *copy);
