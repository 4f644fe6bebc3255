/* Finds what commands have made outside the workspace that a person might miss: what is on the
 * layer's disk, less the system's folders and what tools keep for themselves. */
#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "guest/workspace/workspace.h"
#include "wire/root.h"

enum { SEARCH_ENTRIES = 2000, SEARCH_DEPTH = 16 };

/* Each entry of these is judged on its own, as in the folders above the workspace. */
static const char *const shared_folders[] = {"/home", "/home/*", "/root", "/tmp",    "/var",
                                             "/mnt",  "/srv",    "/opt",  "/var/tmp"};
static const char *const system_paths[] = {"/bin", "/boot",  "/dev",     "/etc",      "/lib*",
                                           "/nix", "/proc",  "/run",     "/sbin",     "/sys",
                                           "/usr", "/var/*", "/root/go", "/home/*/go"};
/* Names that tools give to their caches, history and scratch files. */
static const char *const scratch_names[] = {
    ".*",     "tmp*",      "*[Cc]ache*",  "*.lock",       "*.pid", "*.tmp",
    "claude", "claude-*",  "codex-*",     "gemini-*",     "npm-*", "pip-*",
    "yarn-*", "go-build*", "pytest-of-*", "hsperfdata_*", "tsx-*", "jest_*"};

typedef struct search {
  guest_workspace *workspace;
  abx__cur given; /* the files that the host writes, as strings */
  abx__buf reported;
  size_t count;
  char path[PATH_MAX];
} search;

static bool matches(const char *const *patterns, size_t count, const char *text) {
  for (size_t i = 0; i < count; i++)
    if (fnmatch(patterns[i], text, FNM_PATHNAME) == 0) return true;
  return false;
}

static bool is_given(const search *self) {
  for (abx__cur given = self->given; given.left && !given.bad;) {
    const char *path = abx__cur_string(&given);
    if (path[0] == '~' ? abx__ends_with(self->path, path + 1) : strcmp(self->path, path) == 0)
      return true;
  }
  return false;
}

/* Nothing is reported twice, nor a folder above what has been. */
static void report(search *self, bool is_folder) {
  char shown[PATH_MAX];
  for (abx__cur each = abx__cur_of(self->reported.data, self->reported.len);
       each.left && !each.bad;)
    if (abx__path_within(abx__cur_string(&each), self->path)) return;
  if (self->count++ >= ABX__MAX_LEFTOVERS ||
      abx__path(shown, NULL, "%s%s", self->path, is_folder ? "/" : "") < 0)
    return;
  abx__buf_string(&self->reported, self->path);
  guest_workspace_leftover(self->workspace, ABX__LEFTOVER_OUTSIDE, shown);
}

static DIR *open_folder(int parent, const char *name) {
  int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  return fd < 0 ? NULL : fdopendir(fd);
}

/* Puts the next entry's name after the first `len` bytes of self->path. */
static const struct dirent *next_entry(search *self, DIR *folder, size_t len) {
  for (const struct dirent *entry; folder && (entry = readdir(folder));) {
    size_t room = sizeof self->path - len;
    if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
        (size_t)snprintf(self->path + len, room, "/%s", entry->d_name) < room)
      return entry;
  }
  self->path[len] = '\0';
  return NULL;
}

static bool holds_new_file(search *self, int parent, const char *name, size_t depth,
                           size_t *entries_left) {
  struct stat status;
  if (!*entries_left || fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) != 0) return false;
  --*entries_left;
  if (!S_ISDIR(status.st_mode) || depth == SEARCH_DEPTH)
    return (S_ISDIR(status.st_mode) || S_ISREG(status.st_mode)) && status.st_size &&
           guest_workspace_is_new(self->workspace, &status) && !is_given(self);
  DIR *folder = open_folder(parent, name);
  size_t len = strlen(self->path);
  bool found = false;
  for (const struct dirent *entry;
       !found && *entries_left && (entry = next_entry(self, folder, len));)
    found = holds_new_file(self, dirfd(folder), entry->d_name, depth + 1, entries_left);
  self->path[len] = '\0';
  if (folder) closedir(folder);
  return found;
}

static bool is_scratch(int parent, const char *name) {
  char git[PATH_MAX];
  return matches(scratch_names, ABX__COUNT(scratch_names), name) &&
         (name[0] == '.' || abx__path(git, NULL, "%s/.git", name) < 0 ||
          faccessat(parent, git, F_OK, 0) != 0);
}

static void search_folder(search *self, int parent, const char *name) {
  DIR *folder = open_folder(parent, name);
  size_t len = strlen(self->path);
  for (const struct dirent *entry; (entry = next_entry(self, folder, len));) {
    if (matches(shared_folders, ABX__COUNT(shared_folders), self->path) ||
        abx__path_within(self->workspace->at, self->path))
      search_folder(self, dirfd(folder), entry->d_name);
    else if (!matches(system_paths, ABX__COUNT(system_paths), self->path) &&
             !is_scratch(dirfd(folder), entry->d_name) &&
             holds_new_file(self, dirfd(folder), entry->d_name, 0, &(size_t){SEARCH_ENTRIES}))
      report(self, entry->d_type == DT_DIR);
  }
  if (folder) closedir(folder);
}

/* Git knows where they are, also among a tool's own files. `layer` may be -1. */
static void find_worktrees(search *self, int layer) {
  DIR *folder = open_folder(self->workspace->root, ".git/worktrees");
  for (const struct dirent *entry; folder && (entry = readdir(folder));) {
    char name[PATH_MAX];
    abx__buf link = {.max = PATH_MAX};
    bool read = abx__path(name, NULL, "%s/gitdir", entry->d_name) == 0 &&
                guest_workspace_read(dirfd(folder), name, &link);
    char *end = read ? strstr((char *)link.data, "/.git\n") : NULL;
    if (end) *end = '\0';
    if (end && abx__path(self->path, NULL, "%s", (char *)link.data) == 0 && self->path[0] == '/' &&
        !guest_workspace_inside(self->workspace, self->path) &&
        abx__path(name, NULL, ABX__LAYER_UPPER "%s", self->path) == 0 &&
        (layer < 0 || faccessat(layer, name, F_OK, 0) == 0))
      report(self, true);
    abx__buf_free(&link);
  }
  if (folder) closedir(folder);
}

void guest_workspace_outside(guest_workspace *workspace, int layer, abx__cur given) {
  search self = {.workspace = workspace, .given = given};
  find_worktrees(&self, layer);
  self.path[0] = '\0';
  if (layer >= 0) search_folder(&self, layer, ABX__LAYER_UPPER);
  abx__buf_free(&self.reported);
}
