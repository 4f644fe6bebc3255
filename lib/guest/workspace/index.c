/* Reads git indexes as plain files, since a rescue VM has no git. */
#include "guest/workspace/index.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "workspace/path/index_paths.h"

/* A .git file names its folder from the work tree, or by the path that commands see. */
static int open_git_folder(const guest_workspace *workspace, int top) {
  static const char prefix[] = "gitdir: ";
  abx__buf text = {.max = PATH_MAX};
  int fd = openat(top, ".git", O_PATH | O_DIRECTORY | O_CLOEXEC);
  if (fd < 0 && guest_workspace_read(top, ".git", &text) &&
      abx__starts_with((char *)text.data, prefix)) {
    char *path = (char *)text.data + strlen(prefix);
    path[strcspn(path, "\r\n")] = '\0';
    const char *inside = guest_workspace_inside(workspace, path);
    fd = openat(inside ? workspace->root : top, inside ? inside : path,
                O_PATH | O_DIRECTORY | O_CLOEXEC);
  }
  abx__buf_free(&text);
  return fd;
}

static bool add_paths(int git, const char *name, abx__cur deleted, bool may_split, abx__buf *out) {
  char shared[PATH_MAX];
  abx__buf file = {.max = ABX__INDEX_MAX};
  abx__index index;
  bool whole = guest_workspace_read(git, name, &file) &&
               abx__index_parse(abx__cur_of(file.data, file.len), &index);
  if (whole && may_split && *index.shared)
    whole = abx__path(shared, NULL, "sharedindex.%s", index.shared) == 0 &&
            add_paths(git, shared, index.deleted, false, out);
  if (whole) abx__index_paths(&index, deleted, out);
  abx__buf_free(&file);
  return whole;
}

static int compare_paths(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void sort_paths(guest_index *index) {
  bool sorted = true;
  const char *last = "";
  for (size_t at = 0; at < index->text.len; at += strlen(last) + 1) {
    const char *path = (char *)index->text.data + at;
    sorted = sorted && strcmp(last, path) <= 0;
    abx__buf_add(&index->paths, (const void *)&path, sizeof path);
    last = path;
  }
  size_t size = sizeof(const char *);
  if (!sorted) qsort(index->paths.data, index->paths.len / size, size, compare_paths);
  index->unreadable |= index->text.bad || index->paths.bad;
}

void guest_index_load(guest_index *index, const guest_workspace *workspace, int top) {
  int git = open_git_folder(workspace, top);
  index->unreadable = git < 0 || (faccessat(git, "index", F_OK, 0) == 0 &&
                                  !add_paths(git, "index", (abx__cur){0}, true, &index->text));
  abx__close(&git);
  sort_paths(index);
}

/* ---- Linked worktrees ------------------------------------------------------------------------ */

bool guest_is_worktree_of(const guest_workspace *workspace, int top, int main) {
  struct stat common, mains;
  int git = open_git_folder(workspace, top), main_git = open_git_folder(workspace, main);
  bool is = faccessat(git, "commondir", F_OK, 0) == 0 && fstatat(git, "../..", &common, 0) == 0 &&
            fstat(main_git, &mains) == 0 && common.st_dev == mains.st_dev &&
            common.st_ino == mains.st_ino;
  abx__close(&git);
  abx__close(&main_git);
  return is;
}

/* Goes through the entries of an index. One that cannot be read has none. */
typedef struct reader {
  abx__buf file, path;
  struct stat status;
  abx__index index;
  abx__index_record entry;
} reader;

static void start_reader(reader *self, const guest_workspace *workspace, int top) {
  *self = (reader){.file.max = ABX__INDEX_MAX};
  int git = open_git_folder(workspace, top);
  if (fstatat(git, "index", &self->status, 0) != 0 ||
      !guest_workspace_read(git, "index", &self->file) ||
      !abx__index_parse(abx__cur_of(self->file.data, self->file.len), &self->index))
    self->index.count = 0;
  abx__close(&git);
}

/* The next entry's path, or NULL. */
static const char *read_entry(reader *self) {
  if (!self->index.count || !abx__index_next(&self->index, &self->index.entries, &self->entry))
    return NULL;
  self->index.count--;
  self->path.len = self->entry.kept;
  abx__buf_add(&self->path, self->entry.rest, self->entry.len - self->entry.kept + 1);
  return self->path.bad ? NULL : (const char *)self->path.data;
}

enum { CTIME_SECONDS = 0, CTIME_NANOSECONDS = 1, MODE = 6, SIZE = 9 };

static uint32_t stat_field(const reader *self, size_t field) {
  abx__cur stat = self->entry.stat;
  abx__cur_take(&stat, field * sizeof(uint32_t));
  return abx__cur_u32(&stat);
}

/* As git decides it: an entry that is no older than the index itself proves nothing. */
static bool cache_vouches(const reader *self, const struct stat *status) {
  struct timespec changed = status->st_ctim, written = self->status.st_mtim;
  return stat_field(self, CTIME_SECONDS) == (uint32_t)changed.tv_sec &&
         stat_field(self, CTIME_NANOSECONDS) == (uint32_t)changed.tv_nsec &&
         stat_field(self, SIZE) == (uint32_t)status->st_size &&
         (changed.tv_sec < written.tv_sec ||
          (changed.tv_sec == written.tv_sec && changed.tv_nsec < written.tv_nsec));
}

/* A link's content is its target. */
static bool read_content(int top, const char *path, abx__buf *out) {
  char target[PATH_MAX];
  ssize_t len = readlinkat(top, path, target, sizeof target);
  if (len < 0) return guest_workspace_read(top, path, out);
  abx__buf_add(out, target, (size_t)len);
  return !out->bad;
}

static bool is_same_file(int top, int main, const char *path, const struct stat *status) {
  struct stat mains;
  abx__buf a = {0}, b = {0};
  bool same = fstatat(main, path, &mains, AT_SYMLINK_NOFOLLOW) == 0 &&
              mains.st_size == status->st_size &&
              !((mains.st_mode ^ status->st_mode) & (S_IFMT | S_IXUSR)) &&
              (!status->st_size || (read_content(top, path, &a) && read_content(main, path, &b) &&
                                    a.len && a.len == b.len && memcmp(a.data, b.data, a.len) == 0));
  abx__buf_free(&a);
  abx__buf_free(&b);
  return same;
}

void guest_index_load_shared(guest_index *index, const guest_workspace *workspace, int top,
                             int main) {
  reader own, mains;
  start_reader(&own, workspace, top);
  start_reader(&mains, workspace, main);
  for (const char *path, *other = read_entry(&mains); other && (path = read_entry(&own));) {
    struct stat status;
    while (other && strcmp(other, path) < 0) other = read_entry(&mains);
    if (other && strcmp(other, path) == 0 && own.index.id_size == mains.index.id_size &&
        memcmp(own.entry.id, mains.entry.id, own.index.id_size) == 0 &&
        stat_field(&own, MODE) == stat_field(&mains, MODE) &&
        fstatat(top, path, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        (cache_vouches(&own, &status) || is_same_file(top, main, path, &status)))
      abx__buf_add(&index->text, path, strlen(path) + 1);
  }
  abx__buf_free(&own.file);
  abx__buf_free(&own.path);
  abx__buf_free(&mains.file);
  abx__buf_free(&mains.path);
  sort_paths(index);
}

/* ---- Looking up ------------------------------------------------------------------------------ */

/* The first path that is not before `path`, or "". */
static const char *seek(const guest_index *index, const char *path) {
  const char *const *paths = (const char *const *)(void *)index->paths.data;
  size_t count = index->paths.len / sizeof *paths, low = 0, high = count;
  while (low < high) {
    size_t middle = low + (high - low) / 2;
    if (strcmp(paths[middle], path) < 0)
      low = middle + 1;
    else
      high = middle;
  }
  return low < count ? paths[low] : "";
}

bool guest_index_has(const guest_index *index, const char *path, bool is_folder) {
  char folder[PATH_MAX];
  if (strcmp(seek(index, path), path) == 0) return true;
  return is_folder && abx__path(folder, NULL, "%s/", path) == 0 &&
         abx__starts_with(seek(index, folder), folder);
}

void guest_index_free(guest_index *index) {
  abx__buf_free(&index->text);
  abx__buf_free(&index->paths);
}

/* Git leaves COMMIT_EDITMSG behind at each commit. */
bool guest_is_own_repository(int top) {
  abx__buf config = {0};
  bool own = guest_workspace_read(top, ".git/config", &config) &&
             (!strstr((char *)config.data, "[remote ") ||
              faccessat(top, ".git/COMMIT_EDITMSG", F_OK, 0) == 0);
  abx__buf_free(&config);
  return own;
}
