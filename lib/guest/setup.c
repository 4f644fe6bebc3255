/* Implements the service "setup" (wire/setup.h), which reports what a set-up read and what it made.
 *
 * An input is a path that the set-up looked up, which the kernel's cache of names shows at no cost
 * to the set-up. A file counts with its content, and a folder with its names, since the set-up may
 * have looked for one that was not there. If the kernel ran short of memory and forgot names, every
 * folder counts, and access times tell the files. */
#include "wire/setup.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "guest/guest.h"

#define NOTES ABX__SETUP_STASH "/notes"
#define INPUTS ABX__SETUP_STASH "/inputs"
#define OUTPUTS ABX__SETUP_STASH "/outputs"
#define DIGEST_START UINT64_C(0xcbf29ce484222325)
#define DIGEST_PRIME UINT64_C(0x100000001b3)

enum { MAX_GIT_FILE = 256 * 1024, MAX_LIST = 1 << 30 };

/* A path before the set-up ran. */
typedef struct note {
  const char *path;
  uint64_t stamp, read_at;
  uint64_t digest; /* 0 unless it is a folder or a small file of git's */
  bool is_folder, was_looked_up;
} note;

typedef struct survey {
  dev_t device;
  bool read_only;
  note *notes; /* sorted by path */
  size_t count;
  abx__buf saved, inputs, outputs;
} survey;

/* FNV-1a. It only has to tell a user's edits apart. */
static uint64_t mix(uint64_t digest, const void *data, size_t len) {
  for (size_t i = 0; i < len; i++) digest = (digest ^ ((const uint8_t *)data)[i]) * DIGEST_PRIME;
  return digest;
}

static uint64_t nanoseconds(struct timespec time) {
  return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static uint64_t stamp_of(const struct stat *status) {
  uint64_t facts[] = {status->st_ino, status->st_mode, (uint64_t)status->st_size,
                      nanoseconds(status->st_mtim)};
  uint64_t stamp = DIGEST_START;
  for (size_t i = 0; i < ABX__COUNT(facts); i++) stamp = (stamp ^ facts[i]) * DIGEST_PRIME;
  return stamp;
}

static const struct dirent *next_entry(DIR *folder) {
  const struct dirent *entry = readdir(folder);
  while (entry && (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0))
    entry = readdir(folder);
  return entry;
}

/* Mount points differ between a set-up and a box, and are empty once nothing is mounted there. */
static bool could_be_mount_point(const survey *self, int parent, const char *name) {
  struct stat status;
  DIR *folder = fdopendir(openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
  if (!folder) return false;
  bool could =
      (fstat(dirfd(folder), &status) == 0 && status.st_dev != self->device) || !next_entry(folder);
  closedir(folder);
  return could;
}

static uint64_t digest_names(const survey *self, const char *path) {
  uint64_t sum = 0;
  DIR *folder = opendir(path);
  for (const struct dirent *entry; folder && (entry = next_entry(folder));)
    if (entry->d_type != DT_DIR || !could_be_mount_point(self, dirfd(folder), entry->d_name))
      sum += mix(DIGEST_START + entry->d_type, entry->d_name, strlen(entry->d_name) + 1);
  if (folder) closedir(folder);
  return sum;
}

/* 0 if it cannot be read. */
static uint64_t digest_of(const survey *self, const char *path) {
  static char piece[128 * 1024];
  struct stat status;
  ssize_t len = 0;
  if (lstat(path, &status) != 0) return 0;
  uint64_t digest = mix(DIGEST_START, &status.st_mode, sizeof status.st_mode);
  if (S_ISDIR(status.st_mode)) {
    digest += digest_names(self, path);
  } else if (S_ISLNK(status.st_mode)) {
    if ((len = readlink(path, piece, sizeof piece)) > 0) digest = mix(digest, piece, (size_t)len);
  } else if (S_ISREG(status.st_mode)) {
    int fd = open(path, O_RDONLY | O_NOFOLLOW);
    while ((len = read(fd, piece, sizeof piece)) > 0) digest = mix(digest, piece, (size_t)len);
    abx__close(&fd);
  }
  return len < 0 ? 0 : digest;
}

/* The count grows when the kernel drops names from its cache. */
static uint64_t count_reclaims(void) {
  char line[128];
  uint64_t count = 0;
  FILE *counters = fopen("/proc/vmstat", "r");
  while (counters && fgets(line, sizeof line, counters))
    if (abx__starts_with(line, "slabs_scanned ") || abx__starts_with(line, "drop_slab "))
      count += strtoull(strchr(line, ' '), NULL, 10);
  if (counters) fclose(counters);
  return count;
}

static int save(const char *path, const abx__buf *list, abx__error *error) {
  if (list->bad) return abx__fail(error, ABX_ELIMIT, "the workspace has too many files");
  return abx__write_file(path, list->data, list->len, false, error);
}

/* ---- Before ---- */

/* `path` grows and shrinks with the walk. A file that the set-up may change needs its digest now;
 * to take every file's would cost a read of the whole workspace. */
static int note_tree(survey *self, char path[PATH_MAX], abx__error *error) {
  struct stat status;
  if (lstat(path, &status) != 0) return abx__fail_errno(error, "it cannot read %s", path);
  if (status.st_dev != self->device) return 0;
  bool is_folder = S_ISDIR(status.st_mode);
  bool is_gits = strstr(path, "/.git/") && status.st_size <= MAX_GIT_FILE;
  abx__buf_string(&self->saved, path);
  abx__buf_u64(&self->saved, stamp_of(&status));
  abx__buf_u64(&self->saved, nanoseconds(status.st_atim));
  abx__buf_u64(&self->saved, is_folder || is_gits ? digest_of(self, path) : 0);
  abx__buf_u8(&self->saved, is_folder);
  if (!is_folder) return 0;
  DIR *folder = opendir(path);
  if (!folder) return abx__fail_errno(error, "it cannot list %s", path);
  size_t len = strlen(path);
  int rc = 0;
  for (const struct dirent *entry; rc == 0 && (entry = next_entry(folder)); path[len] = '\0') {
    size_t added = (size_t)snprintf(path + len, PATH_MAX - len, "/%s", entry->d_name);
    rc = added < PATH_MAX - len ? note_tree(self, path, error)
                                : abx__fail(error, ABX_ELIMIT, "a path is too long");
  }
  closedir(folder);
  return rc;
}

/* The remount also empties the kernel's cache of this disk's names. */
static int take_notes(survey *self, abx__error *error) {
  ABX__TRY(abx__make_folders(ABX__SETUP_STASH, 0700, error));
  ABX__TRY(note_tree(self, (char[PATH_MAX]){"."}, error));
  abx__buf_string(&self->saved, "");
  abx__buf_u64(&self->saved, count_reclaims());
  unsigned long flags = MS_REMOUNT | MS_STRICTATIME | (self->read_only ? MS_RDONLY : 0);
  if (mount(NULL, ".", NULL, flags, NULL) != 0)
    return abx__fail_errno(error, "it cannot watch the workspace");
  return save(NOTES, &self->saved, error);
}

/* ---- After ---- */

static int by_path(const void *a, const void *b) {
  return strcmp(((const note *)a)->path, ((const note *)b)->path);
}

static int load_notes(survey *self, bool *kernel_forgot, abx__error *error) {
  abx__buf notes = {.max = MAX_LIST};
  ABX__TRY(abx__read_file(NOTES, &self->saved, error));
  abx__cur rest = abx__cur_of(self->saved.data, self->saved.len);
  for (note next = {0}; *(next.path = abx__cur_string(&rest));) {
    next.stamp = abx__cur_u64(&rest);
    next.read_at = abx__cur_u64(&rest);
    next.digest = abx__cur_u64(&rest);
    next.is_folder = abx__cur_u8(&rest);
    abx__buf_add(&notes, &next, sizeof next);
  }
  *kernel_forgot = abx__cur_u64(&rest) != count_reclaims();
  self->notes = (note *)notes.data;
  self->count = notes.len / sizeof(note);
  if (!abx__cur_done(&rest) || notes.bad || !self->count)
    return abx__fail(error, ABX_EPROTO, "it damaged " NOTES);
  qsort(self->notes, self->count, sizeof(note), by_path);
  return unlink(NOTES) == 0 ? 0 : abx__fail_errno(error, "it cannot remove " NOTES);
}

/* Adds nothing to the cache. */
static bool is_name_cached(const note *old) {
  struct open_how how = {.flags = O_PATH | O_NOFOLLOW, .resolve = RESOLVE_CACHED};
  int fd = (int)syscall(SYS_openat2, AT_FDCWD, old->path, &how, sizeof how);
  if (fd < 0) return errno != EAGAIN;
  /* A look-up that stays in the cache needs each folder's access list there too. */
  if (old->is_folder) (void)!faccessat(fd, ".", X_OK, 0);
  close(fd);
  return true;
}

static int add_output(survey *self, const char *path, abx__error *error) {
  if (strchr(path, '\n')) return abx__fail(error, ABX_ENOTSUP, "it made a name with a line break");
  abx__buf_printf(&self->outputs, "%s\n", path);
  return 0;
}

static int add_new_names(survey *self, const char *parent, abx__error *error) {
  char path[PATH_MAX];
  DIR *folder = opendir(parent);
  int rc = folder ? 0 : abx__fail_errno(error, "it cannot list %s", parent);
  for (const struct dirent *entry; rc == 0 && (entry = next_entry(folder));) {
    struct stat status;
    rc = abx__path(path, error, "%s/%s", parent, entry->d_name);
    if (rc == 0 && !bsearch(&(note){path}, self->notes, self->count, sizeof(note), by_path) &&
        lstat(path, &status) == 0 && status.st_dev == self->device)
      rc = add_output(self, path, error);
  }
  if (folder) closedir(folder);
  return rc;
}

static int compare_path(survey *self, const note *old, abx__error *error) {
  struct stat now;
  bool is_there = lstat(old->path, &now) == 0 && S_ISDIR(now.st_mode) == old->is_folder;
  bool changed = !is_there || stamp_of(&now) != old->stamp;
  if (!is_there || (changed && !old->digest))
    return abx__fail(error, ABX_ENOTSUP, "it changed files that were copied in, such as %s",
                     old->path + (old->path[1] ? 2 : 0));
  if (changed) ABX__TRY((old->is_folder ? add_new_names : add_output)(self, old->path, error));
  if (!changed && !old->was_looked_up && nanoseconds(now.st_atim) == old->read_at) return 0;
  abx__buf_string(&self->inputs, old->path);
  abx__buf_u64(&self->inputs, old->digest ? old->digest : digest_of(self, old->path));
  return 0;
}

static int compare(survey *self, abx__error *error) {
  bool forgot;
  ABX__TRY(load_notes(self, &forgot, error));
  for (note *old = self->notes; old < self->notes + self->count; old++)
    old->was_looked_up = (forgot && (old->is_folder || self->read_only)) || is_name_cached(old);
  for (size_t i = 0; i < self->count; i++) ABX__TRY(compare_path(self, &self->notes[i], error));
  ABX__TRY(save(OUTPUTS, &self->outputs, error));
  return save(INPUTS, &self->inputs, error);
}

/* ---- In a later box ---- */

static int check(survey *self, abx__error *error) {
  ABX__TRY(abx__read_file(INPUTS, &self->inputs, error));
  for (abx__cur rest = abx__cur_of(self->inputs.data, self->inputs.len); rest.left;) {
    const char *path = abx__cur_string(&rest);
    uint64_t digest = abx__cur_u64(&rest);
    if (rest.bad) return abx__fail(error, ABX_EPROTO, "its cached result is damaged");
    if (digest && digest == digest_of(self, path)) continue;
    return abx__fail(error, ABX_ENOENT, "%s has changed",
                     path[1] ? path + 2 : "the list of files at the top");
  }
  return 0;
}

static int serve(abx__cur request, int fd, abx__error *error) {
  (void)fd;
  static survey self = {.saved.max = MAX_LIST, .inputs.max = MAX_LIST, .outputs.max = MAX_LIST};
  struct stat top;
  uint8_t step = abx__cur_u8(&request);
  if (chdir(abx__cur_string(&request)) != 0 || stat(".", &top) != 0)
    return abx__fail_errno(error, "it cannot enter the workspace");
  self.device = top.st_dev;
  self.read_only = abx__cur_u8(&request);
  if (step == ABX__SETUP_NOTE) return take_notes(&self, error);
  return step == ABX__SETUP_COMPARE ? compare(&self, error) : check(&self, error);
}

GUEST_SERVICE(setup, .name = "setup", .run = serve);
