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
    bool inside = abx__path_within(path, workspace->at);
    if (inside) path += strlen(workspace->at) + strspn(path + strlen(workspace->at), "/");
    fd = openat(inside ? workspace->root : top, path, O_PATH | O_DIRECTORY | O_CLOEXEC);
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

void guest_index_load(guest_index *index, const guest_workspace *workspace, int top) {
  int git = open_git_folder(workspace, top);
  index->unreadable = git < 0 || (faccessat(git, "index", F_OK, 0) == 0 &&
                                  !add_paths(git, "index", (abx__cur){0}, true, &index->text));
  abx__close(&git);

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
