/* Decides which host files a mount hides because they hold credentials. */
#include "mount/secrets.h"

#include <fcntl.h>
#include <time.h>

#include "workspace/credentials/credentials.h"

/* A file that has just changed may change again and keep its times. */
enum { SETTLING_SECONDS = 2 };

static uint64_t key_of(const char *path, const abx__file_status *info) {
  const uint64_t parts[] = {info->inode, info->size, (uint64_t)info->ctime.tv_sec,
                            (uint64_t)info->ctime.tv_nsec};
  uint64_t key = 0xcbf29ce484222325;
  for (; *path; path++) key = (key ^ (uint8_t)*path) * 0x100000001b3;
  for (size_t i = 0; i < ABX__COUNT(parts); i++)
    key = (key ^ key >> 32 ^ parts[i]) * 0x9e3779b97f4a7c15;
  return key ^ key >> 32;
}

static bool hides_by_content(abx__mount_secrets *secrets, const char *path,
                             const abx__file_status *info) {
  uint64_t key = key_of(path, info);
  size_t slot = key % ABX__MOUNT_VERDICTS;
  if (secrets->verdicts[slot].key != key) {
    bool settled = info->ctime.tv_sec + SETTLING_SECONDS < time(NULL);
    secrets->verdicts[slot].key = settled ? key : ~key;
    secrets->verdicts[slot].hidden = abx__is_hidden_file(AT_FDCWD, path, path);
  }
  return secrets->verdicts[slot].hidden;
}

bool abx__mount_hides_file(const abx__mount_options *options, const char *path,
                           const abx__file_status *info, bool reading) {
  abx__mount_git *git = &options->secrets->git;
  bool may_be_git = options->search != ABX__SEARCH_NEVER || strstr(path, ".git/");
  const char *name = may_be_git ? abx__mount_git_name(git, path) : NULL;
  if (name && S_ISREG(info->mode)) return !abx__mount_git_shows(git, path, name);
  bool searches = options->search == ABX__SEARCH_AT_LOOKUP ||
                  (options->search == ABX__SEARCH_AT_READ && reading);
  if (searches && S_ISREG(info->mode)) return hides_by_content(options->secrets, path, info);
  return abx__is_credential_file(AT_FDCWD, path, path);
}
