/* Decides which of the host's files a mount server keeps secret. Blocking. */
#pragma once

#include <sys/stat.h>

#include "mount/git.h"
#include "mount/mount.h"
#include "os/open.h"
#include "workspace/path/ignore.h"

enum { ABX__MOUNT_VERDICTS = 4096 };

struct abx__mount_secrets {
  abx__ignores excluded;
  abx__mount_git git;
  /* So that a file is read once while it stays the same. Each is a hash of its path and stamp. */
  struct {
    uint64_t key;
    bool hidden;
  } verdicts[ABX__MOUNT_VERDICTS];
};

/* For anything but a folder. `reading` is whether it is being opened to be read. */
bool abx__mount_hides_file(const abx__mount_options *options, const char *path,
                           const abx__file_status *info, bool reading);
