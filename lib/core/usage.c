/* Lists and measures folders of stored state. */
#include "core/usage.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>

#include "core/text.h"

static bool is_dots(const char *name) { return !strcmp(name, ".") || !strcmp(name, ".."); }

int abx__each_entry(const char *parent, const char *name, abx__entry_visitor visit, void *user,
                    abx__error *error) {
  char folder[PATH_MAX], path[PATH_MAX];
  struct dirent **entries;
  ABX__TRY(abx__path(folder, error, "%s/%s", parent, name));
  int count = scandir(folder, &entries, NULL, versionsort), rc = 0;
  if (count < 0)
    return errno == ENOENT ? 0 : abx__fail_errno(error, "cannot list %s", ABX__SHOWN(folder));
  for (int i = 0; i < count; i++) {
    const char *entry = entries[i]->d_name;
    if (rc == 0 && entry[0] != '.' && abx__path(path, NULL, "%s/%s", folder, entry) == 0)
      rc = visit(user, path, entry, error);
    free(entries[i]);
  }
  free((void *)entries);
  return rc;
}

static bool is_counted(json_t *links, const struct stat *status) {
  char key[48];
  if (S_ISDIR(status->st_mode) || status->st_nlink < 2) return false;
  snprintf(key, sizeof key, "%jx:%jx", (uintmax_t)status->st_dev, (uintmax_t)status->st_ino);
  if (json_object_get(links, key)) return true;
  json_object_set_new(links, key, json_true());
  return false;
}

static uint64_t space_at(int parent, const char *name, json_t *links) {
  struct stat status;
  if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || is_counted(links, &status))
    return 0;
  uint64_t space = (uint64_t)status.st_blocks * 512;
  if (!S_ISDIR(status.st_mode)) return space;
  int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  DIR *folder = fd < 0 ? NULL : fdopendir(fd);
  if (!folder) {
    abx__close(&fd);
    return space;
  }
  for (struct dirent *entry; (entry = readdir(folder));) {
    if (!is_dots(entry->d_name)) space += space_at(fd, entry->d_name, links);
  }
  closedir(folder);
  return space;
}

uint64_t abx__space_of(const char *path) {
  json_t *links = json_object();
  uint64_t space = space_at(AT_FDCWD, path, links);
  json_decref(links);
  return space;
}

static int64_t milliseconds(struct timespec time) {
  return (int64_t)time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

int64_t abx__changed_ms(const char *path) {
  struct stat status;
  return lstat(path, &status) == 0 ? milliseconds(status.st_mtim) : 0;
}

int64_t abx__now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return milliseconds(now);
}

typedef struct ranked {
  int64_t rank;
  json_t *item;
} ranked;

static int compare_ranks(const void *a, const void *b) {
  int64_t left = ((const ranked *)a)->rank, right = ((const ranked *)b)->rank;
  return (left > right) - (left < right);
}

int abx__sort_by(json_t *list, const char *key, abx__error *error) {
  size_t count = json_array_size(list);
  ranked *items = calloc(count + 1, sizeof *items);
  if (!items) return abx__fail_memory(error);
  for (size_t i = 0; i < count; i++) {
    json_t *item = json_incref(json_array_get(list, i));
    items[i] = (ranked){abx__json_int(item, key, 0), item};
  }
  qsort(items, count, sizeof *items, compare_ranks);
  for (size_t i = 0; i < count; i++) json_array_set_new(list, i, items[i].item);
  free(items);
  return 0;
}
