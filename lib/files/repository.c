#include "files/repository.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "core/text.h"
#include "files/libgit.h"
#include "files/paths.h"

int abx__git_check(int result, const char *what, abx__error *error) {
  if (result >= 0) return 0;
  const git_error *last = git_error_last();
  const char *cause = last && last->message ? last->message : "libgit2 gave no reason";
  return abx__fail(error, ABX_ESYS, "%s: %s", what, ABX__SHOWN(cause));
}

/* A linked worktree's or a submodule's .git is a file that names the real folder. */
static int follow_git_file(const char *top, char path[PATH_MAX], abx__error *error) {
  static const char label[] = "gitdir: ";
  abx__buf text = {.max = PATH_MAX};
  int rc = abx__read_file(path, &text, error);
  char *line = (char *)text.data;
  if (rc == 0 && line && abx__starts_with(line, label)) {
    line += strlen(label);
    line[strcspn(line, "\r\n")] = '\0';
    rc = abx__path(path, error, "%s%s%s", *line == '/' ? "" : top, *line == '/' ? "" : "/", line);
  } else if (rc == 0) {
    rc = abx__fail(error, ABX_EINVAL, "%s does not name a repository", ABX__SHOWN(path));
  }
  abx__buf_free(&text);
  return rc;
}

int abx__repository_open_git(const char *top, git_repository **out, abx__error *error) {
  char path[PATH_MAX];
  struct stat status;
  *out = NULL;
  ABX__TRY(abx__path(path, error, "%s/.git", top));
  if (stat(path, &status) != 0)
    return abx__fail(error, ABX_ENOENT, "%s is not a git repository", ABX__SHOWN(top));
  if (S_ISREG(status.st_mode)) ABX__TRY(follow_git_file(top, path, error));
  ABX__TRY(abx__git_start(error));
  /* This way of opening makes no check of the owner, and takes no notice of core.worktree. */
  return abx__git_check(git_repository_open_bare(out, path), "cannot open it", error);
}

static int check_format(git_config *config, abx__error *error) {
  static const char *const usual[][2] = {{"extensions.objectformat", "sha1"},
                                         {"extensions.refstorage", "files"}};
  for (size_t i = 0; i < ABX__COUNT(usual); i++) {
    const char *value;
    if (git_config_get_string(&value, config, usual[i][0]) == 0 && strcmp(value, usual[i][1]) != 0)
      return abx__fail(error, ABX_ENOTSUP, "libgit2 cannot read %s", ABX__SHOWN(value));
  }
  return 0;
}

/* libgit2 cannot read a split or a sparse index. What HEAD has is nearly the same. */
static int open_index(abx__repository *self, abx__error *error) {
  char path[PATH_MAX];
  struct stat status = {0};
  ABX__TRY(abx__path(path, error, "%sindex", git_repository_path(self->git)));
  if (stat(path, &status) != 0) status.st_mtim.tv_sec = 1;
  self->index_time = status.st_mtim;
  if (git_index_open(&self->index, path) == 0) return 0;

  git_object *tree = NULL;
  self->index_time = (struct timespec){0};
  int rc = git_index_new(&self->index);
  if (rc == 0) rc = git_revparse_single(&tree, self->git, "HEAD^{tree}");
  if (rc == 0) rc = git_index_read_tree(self->index, (git_tree *)tree);
  git_object_free(tree);
  return abx__git_check(rc, "cannot read its index", error);
}

int abx__repository_open(const char *top, const char *path, const char *prefix,
                         abx__repository **out, abx__error *error) {
  abx__repository *self = calloc(1, sizeof *self);
  if (!self) return abx__fail_memory(error);
  *self = (abx__repository){.path = strdup(path), .prefix = strdup(prefix), .top = strdup(top)};
  int rc = self->path && self->prefix && self->top ? 0 : abx__fail_memory(error);
  if (rc == 0) rc = abx__repository_open_git(top, &self->git, error);
  if (rc == 0)
    rc = abx__git_check(git_repository_config_snapshot(&self->config, self->git),
                        "cannot read its configuration", error);
  if (rc == 0) rc = check_format(self->config, error);
  if (rc == 0) rc = open_index(self, error);
  if (rc < 0) abx__repository_free(self);
  *out = rc < 0 ? NULL : self;
  return rc;
}

void abx__repository_free(abx__repository *repository) {
  if (!repository) return;
  git_index_free(repository->index);
  git_config_free(repository->config);
  git_repository_free(repository->git);
  free(repository->path);
  free(repository->prefix);
  free(repository->top);
  free(repository);
}

/* The repository's name for `path`, which is relative to the workspace. */
static const char *name_within(const abx__repository *repository, const char *path,
                               char buffer[2 * PATH_MAX]) {
  path = abx__path_beneath(path, repository->path);
  if (!*repository->prefix) return path;
  snprintf(buffer, 2 * PATH_MAX, "%s%s", repository->prefix, path);
  return buffer;
}

bool abx__repository_tracks(const abx__repository *repository, const char *path, bool is_folder) {
  char buffer[2 * PATH_MAX], folder[2 * PATH_MAX + 1];
  size_t at;
  if (!repository) return false;
  const char *name = name_within(repository, path, buffer);
  if (git_index_find(&at, repository->index, name) == 0)
    return is_folder == (git_index_get_byindex(repository->index, at)->mode == GIT_FILEMODE_COMMIT);
  if (!is_folder) return false;
  snprintf(folder, sizeof folder, "%s/", name);
  return git_index_find_prefix(&at, repository->index, folder) == 0;
}
