/* Finds what differs from the host's list of known files. Nothing here is trusted: the host repeats
 * each check. A folder that the rules leave out is entered only for what is known beneath it. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "files/ignore.h"
#include "files/paths.h"
#include "guest/workspace.h"

typedef struct known_file {
  const char *path;
  uint64_t stamp, size;
  bool met;
} known_file;

typedef struct finding {
  const char *path;
  bool missing;
} finding;

typedef struct span {
  known_file *first, *end;
} span;

typedef struct scan {
  abx__ignores rules;
  abx__buf differing, repositories; /* of finding */
  uint64_t sure_files, sure_bytes, largest_size;
  const char *largest;
  char path[PATH_MAX + NAME_MAX + 2];
  abx__error *error;
} scan;

/* The first of `known` that is not before `path`. They share their first `skip` bytes. */
static known_file *lower_bound(span known, const char *path, size_t skip) {
  while (known.first < known.end) {
    known_file *middle = known.first + (known.end - known.first) / 2;
    const uint8_t *a = (const uint8_t *)middle->path + skip, *b = (const uint8_t *)path + skip;
    while (*a && *a == *b) a++, b++; /* quicker under emulation than a vectorised strcmp() */
    if (*a < *b)
      known.first = middle + 1;
    else
      known.end = middle;
  }
  return known.first;
}

static span beneath(span known, char *path, size_t skip, size_t len) {
  path[len + 1] = '\0';
  path[len] = '/';
  known.first = lower_bound(known, path, skip);
  path[len] = '/' + 1;
  known.end = lower_bound(known, path, skip);
  path[len] = '\0';
  return known;
}

static const char *remember(abx__buf *list, const char *path, size_t len) {
  finding found = {.path = strndup(path, len)};
  abx__buf_add(list, &found, sizeof found);
  list->bad |= !found.path;
  return found.path;
}

static int fail_unless_gone(scan *self) {
  if (errno == ENOENT || errno == ENOTDIR || errno == ELOOP) return 0;
  return abx__fail_errno(self->error, "cannot read %s in the guest", ABX__SHOWN(self->path));
}

static int visit_file(scan *self, int parent, size_t skip, span known, abx__standing standing) {
  known_file *file = lower_bound(known, self->path, skip);
  if (file == known.end || strcmp(file->path + skip, self->path + skip) != 0) file = NULL;
  if (!file && abx__is_left_out(abx__ignores_step(&self->rules, standing, self->path, false)))
    return 0;
  struct stat status;
  if (fstatat(parent, self->path + skip, &status, AT_SYMLINK_NOFOLLOW) != 0)
    return fail_unless_gone(self);
  if (!S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode)) return 0;
  if (file) file->met = true;
  if (file && file->stamp == abx__stamp_of(&status)) return 0;

  const char *path = remember(&self->differing, self->path, sizeof self->path);
  uint64_t size = (uint64_t)status.st_size;
  if (file && file->size == size) return 0;
  self->sure_files++;
  self->sure_bytes += ABX__MIN(size, UINT64_MAX - self->sure_bytes);
  if (path && size >= self->largest_size) self->largest = path, self->largest_size = size;
  return 0;
}

static int walk(scan *self, int fd, size_t skip, span known, abx__standing standing);

static int visit_folder(scan *self, int parent, size_t skip, span known, abx__standing standing) {
  size_t len = strlen(self->path);
  known = beneath(known, self->path, skip, len);
  standing = abx__ignores_step(&self->rules, standing, self->path, true);
  if (abx__is_left_out(standing) && known.first == known.end &&
      !abx__ignores_reach_into(&self->rules, standing, self->path))
    return 0;
  int fd = openat(parent, self->path + skip, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (fd < 0) return fail_unless_gone(self);
  self->path[len] = '/';
  return walk(self, fd, len + 1, known, standing);
}

/* Takes `fd`. The folder's path, with its slash, is the first `skip` bytes of self->path. */
static int walk(scan *self, int fd, size_t skip, span known, abx__standing standing) {
  DIR *folder = fdopendir(fd);
  if (!folder) return fail_unless_gone(self);
  int rc = 0;
  while (rc == 0) {
    errno = 0;
    struct dirent *entry = readdir(folder);
    if (!entry) {
      rc = errno ? fail_unless_gone(self) : 0;
      break;
    }
    const char *name = entry->d_name;
    size_t len = strlen(name);
    if (len <= 2 && strncmp(name, "..", len) == 0) continue;
    if (abx__is_git_name(name, len)) {
      if (strcmp(name, ".git") == 0) remember(&self->repositories, self->path, skip - (skip > 0));
      continue;
    }
    memcpy(self->path + skip, name, len + 1);
    if (skip + len >= PATH_MAX)
      rc = abx__fail(self->error, ABX_ELIMIT,
                     "a path in the box is longer than %d bytes; shorten or delete it: %s",
                     PATH_MAX - 1, ABX__SHOWN(self->path));
    else
      rc = (entry->d_type == DT_DIR ? visit_folder : visit_file)(self, fd, skip, known, standing);
  }
  closedir(folder);
  return rc;
}

static int compare_paths(const void *a, const void *b) {
  return strcmp(((const finding *)a)->path, ((const finding *)b)->path);
}

static size_t sort(abx__buf *list) {
  size_t count = list->len / sizeof(finding);
  if (count) qsort(list->data, count, sizeof(finding), compare_paths);
  return count;
}

static int report(guest_workspace *workspace, scan *self) {
  abx__buf *record = abx__transfer_begin(&workspace->channel, ABX__FILES_SUMMARY);
  abx__buf_u64(record, self->sure_files);
  abx__buf_u64(record, self->sure_bytes);
  abx__buf_string(record, self->largest);
  abx__transfer_end(&workspace->channel);
  ABX__TRY(abx__transfer_flush(&workspace->channel, self->error));

  const finding *found = (void *)self->differing.data;
  for (size_t i = 0, count = sort(&self->differing); i < count; i++) {
    const char *path = found[i].path;
    if (i > 0 && strcmp(found[i - 1].path, path) == 0) continue;
    int sent = found[i].missing ? 0 : guest_workspace_send(workspace, path, path, self->error);
    if (sent < 0) return sent;
    if (sent) continue;
    abx__buf_string(abx__transfer_begin(&workspace->channel, ABX__FILES_GONE), path);
    abx__transfer_end(&workspace->channel);
  }
  found = (void *)self->repositories.data;
  for (size_t i = 0, count = sort(&self->repositories); i < count; i++)
    guest_workspace_refs(workspace, found[i].path);
  return 0;
}

/* The process ends soon, so little is freed. */
int guest_workspace_scan(guest_workspace *workspace, abx__error *error) {
  scan self = {.largest = "", .error = error};
  abx__buf files = {0};
  for (abx__cur cur = abx__cur_of(workspace->known.data, workspace->known.len);
       cur.left && !cur.bad;) {
    known_file file = {.path = abx__cur_string(&cur)};
    file.stamp = abx__cur_u64(&cur);
    file.size = abx__cur_u64(&cur);
    abx__buf_add(&files, &file, sizeof file);
  }
  abx__buf_add(&files, "", 0);
  if (files.bad || workspace->known.bad || workspace->rules.bad) return abx__fail_memory(error);
  ABX__TRY(abx__ignores_decode(&self.rules,
                               abx__cur_of(workspace->rules.data, workspace->rules.len), error));

  span known = {(known_file *)(void *)files.data, (known_file *)(void *)(files.data + files.len)};
  int top = openat(workspace->root, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (top < 0) return abx__fail_errno(error, "cannot read the workspace in the guest");
  ABX__TRY(walk(&self, top, 0, known, ABX__PLAIN));
  for (known_file *file = known.first; file < known.end; file++)
    if (!file->met && file->stamp != ABX__STAMP_ABSENT)
      abx__buf_add(&self.differing, &(finding){file->path, true}, sizeof(finding));
  if (self.differing.bad || self.repositories.bad) return abx__fail_memory(error);
  ABX__TRY(report(workspace, &self));
  abx__buf_clear(&workspace->rules);
  abx__buf_clear(&workspace->known);
  return 0;
}
