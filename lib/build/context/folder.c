/* Reads a folder on the host as a build context. The kernel is never let follow a link in it: each
 * path is opened a name at a time from the top, so a folder that changes meanwhile cannot lead
 * outside. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "build/context/context.h"
#include "core/text.h"
#include "mount/git.h"
#include "os/open.h"
#include "workspace/copy_in/scan.h"
#include "workspace/credentials/credentials.h"
#include "workspace/path/ignore.h"
#include "workspace/path/paths.h"

enum { MAX_IGNORE_FILE = 1 << 20, STATE_FOLDERS = 3, FOUND = -1000 /* ends a search */ };

typedef struct folder_context {
  abx__context base;
  int top, parent; /* the last folder that was opened, which is at `parent_path` */
  char parent_path[PATH_MAX];
  json_t *ignored;
  struct stat state[STATE_FOLDERS];
  abx__strings secret_files;
  bool is_for_box;
  char real[PATH_MAX], workspace[PATH_MAX]; /* resolved; the latter is empty if there is none */
  abx__ignores lists;                       /* the workspace's `include` and `exclude` */
  abx__mount_git git;
  uint8_t chunk[128 * 1024];
} folder_context;

static int fail_read(const char *path, abx__error *error) {
  return abx__fail_errno(error, "cannot read '%s' in the context", ABX__SHOWN(path + 1));
}

static bool is_state(const folder_context *self, const struct stat *found) {
  for (size_t i = 0; i < STATE_FOLDERS; i++)
    if (found->st_ino == self->state[i].st_ino && found->st_dev == self->state[i].st_dev)
      return true;
  return false;
}

typedef enum offer { OFFERED, ONLY_BY_NAME, GIT_STATE, WITHHELD } offer;

static int full_path(char out[PATH_MAX], const folder_context *self, const char *path) {
  return abx__path(out, NULL, "%s%s", self->real[1] ? self->real : "", path);
}

/* A bare repository among the project's files is the project's data, so only .git counts. */
static const char *name_in_git(folder_context *self, const char *full) {
  return strstr(full, "/.git/") ? abx__mount_git_name(&self->git, full) : NULL;
}

/* An image withholds the same files as a workspace does, and shows of .git what a mount does.
 * `name` in `parent` is at `path`. */
static offer offer_of(folder_context *self, int parent, const char *name, const char *path,
                      bool is_folder) {
  char full[PATH_MAX];
  if (!path[1]) return OFFERED;
  if (full_path(full, self, path) < 0) return WITHHELD;
  if (abx__strings_contain(self->secret_files, full)) return WITHHELD;
  const char *inside = *self->workspace ? abx__path_beneath(full + 1, self->workspace + 1) : NULL;
  /* The context itself may be a link to .git. */
  if (self->is_for_box && (strcasestr(inside && *inside ? inside - 1 : full, "/.git/") ||
                           strcasestr(path, "/.git/") || strcasecmp(name, ".git") == 0))
    return WITHHELD;
  abx__standing standing =
      inside && *inside ? abx__ignores_judge(&self->lists, inside, is_folder) : ABX__PLAIN;
  if (self->is_for_box && abx__is_left_out(standing)) return WITHHELD;
  bool is_included = standing != ABX__PLAIN && !abx__is_left_out(standing);
  const char *git_name = is_folder ? NULL : name_in_git(self, full);
  if (git_name) return abx__mount_git_shows(&self->git, full, git_name) ? OFFERED : GIT_STATE;
  if (is_included || is_folder || !abx__is_hidden_file(parent, name, full)) return OFFERED;
  return self->is_for_box ? WITHHELD : ONLY_BY_NAME;
}

/* Borrowed, or -1 with errno. */
static int parent_of(folder_context *self, const char *path, const char **name) {
  char above[PATH_MAX], *rest = above;
  size_t len = (size_t)(strrchr(path, '/') - path);
  *name = path[1] ? path + len + 1 : ".";
  memcpy(above, path, len);
  above[len] = 0;
  if (self->parent >= 0 && strcmp(above, self->parent_path) == 0) return self->parent;
  memcpy(self->parent_path, above, len + 1);
  abx__close(&self->parent);
  for (const char *part; (part = strsep(&rest, "/"));) {
    struct stat found;
    int from = self->parent;
    self->parent = openat(*part ? from : self->top, *part ? part : ".",
                          ABX__O_HANDLE | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    abx__close(&from);
    if (self->parent >= 0 && (fstat(self->parent, &found) < 0 || is_state(self, &found))) {
      abx__close(&self->parent);
      errno = ENOENT;
    }
    if (self->parent < 0) break;
  }
  return self->parent;
}

static int open_file(abx__context *base, const char *path, const abx__context_file *file,
                     abx__error *error) {
  (void)file;
  const char *name;
  int parent = parent_of((folder_context *)base, path, &name);
  int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
  int fd = parent < 0 ? -1 : openat(parent, name, flags);
  return fd < 0 ? fail_read(path, error) : fd;
}

static int stop_at_first(void *user, const char *path, const abx__context_file *file,
                         const char *target, abx__error *error) {
  (void)user, (void)path, (void)file, (void)target, (void)error;
  return FOUND;
}

static int look(abx__context *base, const char *path, uint64_t hint, abx__context_file *out,
                char target[PATH_MAX], abx__error *error) {
  (void)hint;
  folder_context *self = (folder_context *)base;
  bool hidden = path[1] && abx__dockerignore_hides(self->ignored, path + 1);
  if (hidden && !abx__dockerignore_may_except(self->ignored, path + 1)) return ABX_ENOENT;
  const char *name;
  struct stat found;
  int parent = parent_of(self, path, &name);
  if (parent < 0 || fstatat(parent, name, &found, AT_SYMLINK_NOFOLLOW) < 0)
    return errno == ENOENT || errno == ENOTDIR ? ABX_ENOENT : fail_read(path, error);
  mode_t mode = found.st_mode;
  if (is_state(self, &found) || S_ISSOCK(mode) || S_ISCHR(mode) || S_ISBLK(mode)) return ABX_ENOENT;
  offer offered = offer_of(self, parent, name, path, S_ISDIR(mode));
  if (offered == WITHHELD) return ABX_ENOENT;
  ssize_t len = S_ISLNK(mode) ? readlinkat(parent, name, target, PATH_MAX - 1) : 0;
  if (len < 0) return fail_read(path, error);
  target[len] = 0;
  *out = (abx__context_file){.mode = mode,
                             .size = (uint64_t)found.st_size,
                             .device = found.st_dev,
                             .inode = found.st_ino,
                             .mtime = found.st_mtime,
                             .has_other_names = found.st_nlink > 1,
                             .is_credential = offered == ONLY_BY_NAME,
                             .is_git_state = offered == GIT_STATE};
  if (!hidden) return 0;
  /* A folder that is left out is there only for the sake of an exception beneath it. */
  if (!S_ISDIR(mode) || faccessat(parent, name, R_OK | X_OK, AT_EACCESS) < 0) return ABX_ENOENT;
  int rc = abx__context_each(base, path, out, stop_at_first, NULL, error);
  return rc == FOUND ? 0 : rc < 0 ? rc : ABX_ENOENT;
}

static int list(abx__context *base, const char *path, const abx__context_file *folder,
                json_t *names, abx__error *error) {
  int fd = open_file(base, path, folder, error), rc = 0;
  if (fd < 0) return fd;
  DIR *entries = fdopendir(fd);
  if (!entries) {
    abx__close(&fd);
    return fail_read(path, error);
  }
  for (const struct dirent *entry; rc == 0 && (errno = 0, entry = readdir(entries));) {
    if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
        json_object_set_new_nocheck(names, entry->d_name, json_null()) < 0)
      rc = abx__fail_memory(error);
  }
  if (rc == 0 && errno) rc = fail_read(path, error);
  closedir(entries);
  return rc;
}

static int read_file(abx__context *base, const char *path, const abx__context_file *file,
                     abx__context_sink sink, void *user, abx__error *error) {
  folder_context *self = (folder_context *)base;
  int fd = open_file(base, path, file, error), rc = 0;
  if (fd < 0) return fd;
  char full[PATH_MAX];
  bool is_in_git = full_path(full, self, path) == 0 && name_in_git(self, full);
  for (uint64_t left = file->size; rc == 0 && left;) {
    size_t len = ABX__MIN(left, sizeof self->chunk);
    ssize_t count = abx__read_full(fd, self->chunk, len);
    if (is_in_git) abx__mount_git_redact(&self->git, full, fd, file->size - left, self->chunk, len);
    rc = count < 0 ? fail_read(path, error)
         : (size_t)count < len
             ? abx__fail(error, ABX_ESTALE, "'%s' changed while it was read; build again",
                         ABX__SHOWN(path + 1))
             : sink(user, self->chunk, len, error);
    left -= len;
  }
  close(fd);
  return rc;
}

static void close_context(abx__context *base) {
  folder_context *self = (folder_context *)base;
  abx__close(&self->top);
  abx__close(&self->parent);
  json_decref(self->ignored);
  json_decref(base->passed_over);
  abx__ignores_free(&self->lists);
  abx__mount_git_free(&self->git);
  free(self);
}

static int read_ignore_file(const char *path, abx__buf *text, abx__error *error) {
  struct stat found;
  if (stat(path, &found) == 0 && !S_ISREG(found.st_mode))
    return abx__fail(error, ABX_EINVAL, "%s is not a regular file", ABX__SHOWN(path));
  ABX__TRY(abx__read_file(path, text, error));
  if (!text->len || !memchr(text->data, 0, text->len)) return 0;
  return abx__fail(error, ABX_EINVAL, "%s is not plain text; save it as UTF-8", ABX__SHOWN(path));
}

static int load_ignored(folder_context *self, const char *folder, const char *dockerfile,
                        abx__error *error) {
  char own[PATH_MAX], common[PATH_MAX];
  abx__buf text = {.max = MAX_IGNORE_FILE};
  ABX__TRY(abx__path(own, error, "%s.dockerignore", dockerfile));
  ABX__TRY(abx__path(common, error, "%s/.dockerignore", folder));
  int rc = read_ignore_file(own, &text, error);
  if (rc == ABX_ENOENT) rc = read_ignore_file(common, &text, error);
  if (rc == 0 || rc == ABX_ENOENT) {
    self->ignored = abx__dockerignore_read(text.len ? (char *)text.data : "");
    rc = self->ignored ? 0 : abx__fail_memory(error);
  }
  abx__buf_free(&text);
  return rc;
}

static int load_withheld(folder_context *self, const abx__context_spec *spec, abx__error *error) {
  static const char *const no_paths[] = {NULL};
  const abx__workspace_settings *workspace = &spec->settings->workspace;
  self->secret_files = spec->settings->secret_files;
  self->git.hidden = self->secret_files.items ? self->secret_files.items : no_paths;
  if (!realpath(spec->folder, self->real))
    return abx__fail_errno(error, "cannot use the context %s", ABX__SHOWN(spec->folder));
  if (!(self->base.passed_over = json_object())) return abx__fail_memory(error);
  if ((self->is_for_box = spec->is_for_box))
    self->base.what =
        "the context, or is left out: by .dockerignore, by `workspace.exclude`, or as a credential "
        "that `workspace.include` does not name";
  if (!workspace->path || !realpath(workspace->path, self->workspace)) *self->workspace = '\0';
  return abx__scan_add_lists(&self->lists, workspace, error);
}

int abx__context_of_folder(const abx_ctx *ctx, abx__job *job, const abx__context_spec *spec,
                           abx__context **out, abx__error *error) {
  const char *folder = spec->folder;
  const char *state[STATE_FOLDERS] = {ctx->folders.config, ctx->folders.data, ctx->folders.cache};
  folder_context *self = calloc(1, sizeof *self);
  if (!self) return abx__fail_memory(error);
  self->base = (abx__context){.job = job,
                              .what = "the context, or .dockerignore leaves it out",
                              .look = look,
                              .list = list,
                              .read = read_file,
                              .open = open_file,
                              .close = close_context};
  for (size_t i = 0; i < STATE_FOLDERS; i++)
    if (stat(state[i], &self->state[i]) < 0) self->state[i].st_ino = 0;
  self->parent = -1;
  self->top = open(folder, ABX__O_HANDLE | O_DIRECTORY | O_CLOEXEC);
  int rc = self->top < 0 ? abx__fail_errno(error, "cannot use the context %s", ABX__SHOWN(folder))
                         : load_ignored(self, folder, spec->dockerfile, error);
  if (rc == 0) rc = load_withheld(self, spec, error);
  if (rc < 0) close_context(&self->base);
  *out = rc < 0 ? NULL : &self->base;
  return rc;
}
