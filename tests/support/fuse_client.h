/* Provides the guest kernel's side of the mount server, and a host folder to point it at. */
#pragma once

#include <limits.h>
#include <linux/fuse.h>

#include "mount/mount.h"

/* In every file of the fixture that a guest must not read. */
#define FUSE_CANARY "do-not-leak"

/* FOLDER/root is served. It has plain files, links that lead out, a FIFO, credential files and
 * FOLDER/root/state, which is hidden. FOLDER/outside lies beside it. */
typedef struct fuse_fixture {
  char folder[64], state[PATH_MAX];
  const char *hidden[2];
  abx__vfs tree;
  abx__mount_options options;
} fuse_fixture;

void fuse_fixture_make(fuse_fixture *fixture);
void fuse_fixture_free(fuse_fixture *fixture);
/* `path` is relative to the fixture's folder, here and below. */
void fuse_fixture_write(const fuse_fixture *fixture, const char *path, const char *text,
                        mode_t mode);
const char *fuse_fixture_path(const fuse_fixture *fixture, const char *path, char out[PATH_MAX]);
/* Changes with any name, mode, size or change time beneath the folder. */
uint64_t fuse_fixture_digest(const fuse_fixture *fixture);

/* Returns the reply's error, and leaves its body in `reply`. */
int fuse_call(abx__mount *mount, uint32_t opcode, uint64_t node, const void *body, size_t len,
              abx__buf *reply);
