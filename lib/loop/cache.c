/* Manages the cache folders that all of the user's processes share. */
#include "loop/cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "core/fs.h"
#include "core/text.h"
#include "loop/lock_wait.h"

int abx__cache_lock(abx__job *job, const char *folder, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__make_folders(folder, 0700, error));
  ABX__TRY(abx__path(path, error, "%s/lock", folder));
  return abx__lock_waiting(job, path, "another command to fill the cache", true, error);
}

void abx__cache_touch(const char *path) {
  const struct timespec times[] = {{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}};
  utimensat(AT_FDCWD, path, times, 0);
}

static bool is_before(struct timespec a, struct timespec b) {
  return a.tv_sec < b.tv_sec || (a.tv_sec == b.tv_sec && a.tv_nsec < b.tv_nsec);
}

/* Returns how many entries there are. */
static size_t find_oldest(const char *folder, const char *prefix, char oldest[PATH_MAX]) {
  DIR *entries = opendir(folder);
  if (!entries) return 0;
  size_t count = 0;
  struct timespec earliest = {0};
  for (struct dirent *entry; (entry = readdir(entries));) {
    struct stat status;
    if (!abx__starts_with(entry->d_name, prefix) ||
        fstatat(dirfd(entries), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
      continue;
    if (count++ > 0 && !is_before(status.st_atim, earliest)) continue;
    earliest = status.st_atim;
    if (abx__path(oldest, NULL, "%s/%s", folder, entry->d_name) < 0) {
      count = 0;
      break;
    }
  }
  closedir(entries);
  return count;
}

void abx__cache_trim(const char *folder, const char *prefix, size_t keep) {
  char oldest[PATH_MAX];
  while (find_oldest(folder, prefix, oldest) > keep)
    if (abx__remove_tree(oldest, NULL) < 0) break;
}
