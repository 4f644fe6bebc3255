/* Finds a repository's git folders, and each place outside it that its files lead to.
 *
 * A .git that came in an archive says whatever a stranger likes. The repository's own places are
 * its working tree, and a git folder elsewhere that names this working tree in return, which a
 * stranger cannot arrange. */
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/text.h"
#include "workspace/file/beneath.h"
#include "workspace/git/includes.h"
#include "workspace/git/repository.h"
#include "workspace/path/paths.h"

enum { MAX_DEPTH = 64, LFS_DEPTH = 3, MAX_ALTERNATES_SIZE = 1 << 20 };

static bool resolve(const char *from, const char *path, char out[PATH_MAX]) {
  char joined[PATH_MAX];
  return abx__path(joined, NULL, "%s/%s", *path == '/' ? "" : from, path) == 0 &&
         realpath(joined, out);
}

static bool is_a(mode_t type, const char *path) {
  struct stat status;
  return stat(path, &status) == 0 && (status.st_mode & S_IFMT) == type;
}

/* The first line of the file `name`, after `label`. */
static bool read_line(const char *folder, const char *name, const char *label, char out[PATH_MAX]) {
  abx__buf text = {.max = PATH_MAX};
  bool found = abx__path(out, NULL, "%s/%s", folder, name) == 0 && is_a(S_IFREG, out) &&
               abx__read_file(out, &text, NULL) == 0 && text.len &&
               abx__starts_with((char *)text.data, label);
  const char *line = found ? (char *)text.data + strlen(label) : "";
  found = found && abx__path(out, NULL, "%.*s", (int)strcspn(line, "\r\n"), line) == 0;
  abx__buf_free(&text);
  return found;
}

/* A repository that is nested in the working tree is another one. */
static bool is_in_working_tree(const abx__repository *self, const char *real) {
  if (!abx__path_within(real, self->top)) return false;
  const char *rest = real + strlen(self->top);
  return abx__path_within(rest, "/.git") || !abx__has_git_part(rest);
}

/* Git folders that are not the repository's own are listed already, with all that is in them. */
bool abx__repository_owns(const abx__repository *repository, const char *real) {
  return is_in_working_tree(repository, real) ||
         (*repository->gitdir && (abx__path_within(real, repository->gitdir) ||
                                  abx__path_within(real, repository->common)));
}

static int add_outside(abx__repository *self, const char *real, abx__error *error) {
  return json_object_set_nocheck(self->outside, real, json_true()) ? abx__fail_memory(error) : 0;
}

int abx__repository_leads_to(abx__repository *repository, const char *path, abx__error *error) {
  char real[PATH_MAX];
  return resolve(repository->top, path, real) && !abx__repository_owns(repository, real)
             ? add_outside(repository, real, error)
             : 0;
}

/* Some of the repository's own files, such as .env and .git/config, must not reach a guest either.
 */
int abx__repository_leads_to_rules(abx__repository *repository, const char *path,
                                   abx__error *error) {
  char real[PATH_MAX];
  if (!resolve(repository->top, path, real) || !is_a(S_IFREG, real)) return 0;
  const char *name = abx__last_name(real);
  bool named_so =
      strcasestr(name, "ignore") || strcasestr(name, "exclude") || strcasestr(name, "attributes");
  return named_so && abx__repository_owns(repository, real) ? 0
                                                            : add_outside(repository, real, error);
}

/* ---- The link back --------------------------------------------------------------------------- */

static bool is_linked_worktree(const abx__repository *self) {
  char line[PATH_MAX], real[PATH_MAX];
  if (!read_line(self->gitdir, "gitdir", "", line) || !abx__ends_with(line, "/.git")) return false;
  /* The folder is compared, since this .git could be a link to a real worktree's. */
  line[strlen(line) - strlen(".git")] = '\0';
  return resolve(self->gitdir, line, real) && strcmp(real, self->top) == 0 &&
         abx__path(line, NULL, "%s/worktrees/%s", self->common, abx__last_name(self->gitdir)) ==
             0 &&
         strcmp(line, self->gitdir) == 0;
}

static bool names_working_tree(const abx__repository *self, const char *file) {
  char path[PATH_MAX], real[PATH_MAX];
  git_config *config = NULL;
  git_config_entry *entry = NULL;
  bool named = abx__path(path, NULL, "%s/%s", self->gitdir, file) == 0 && is_a(S_IFREG, path) &&
               git_config_open_ondisk(&config, path) == 0 &&
               git_config_get_entry(&entry, config, "core.worktree") == 0 && entry->value &&
               resolve(self->gitdir, entry->value, real) && strcmp(real, self->top) == 0;
  git_config_entry_free(entry);
  git_config_free(config);
  return named;
}

static int check_git_folders(abx__repository *self, abx__error *error) {
  bool shares = strcmp(self->gitdir, self->common) != 0;
  if (shares && is_linked_worktree(self)) return 0;
  if (!is_in_working_tree(self, self->gitdir) && !names_working_tree(self, "config") &&
      !names_working_tree(self, "config.worktree"))
    ABX__TRY(add_outside(self, self->gitdir, error));
  return shares && !is_in_working_tree(self, self->common) ? add_outside(self, self->common, error)
                                                           : 0;
}

/* ---- Links and alternates -------------------------------------------------------------------- */

typedef struct search {
  abx__repository *repository;
  json_t *walked, *borrowed; /* folders, as keys */
  abx__error *error;
} search;

/* Returns 1 the first time, then 0, or an error. */
static int is_new(search *self, json_t *seen, const char *real) {
  if (json_object_get(seen, real)) return 0;
  return json_object_set_nocheck(seen, real, json_true()) ? abx__fail_memory(self->error) : 1;
}

/* How far down to look beneath a name in a git folder, or -1 if nothing of it is ever used. */
static int depth_for(const char *name) {
  static const char *const folders[] = {"objects", "refs", "reftable", "logs", "info"};
  static const char *const files[] = {"config",  "index",     "sharedindex.", "packed-refs",
                                      "shallow", "commondir", "gitdir",       "MERGE_MSG"};
  if (strcmp(name, "lfs") == 0) return LFS_DEPTH;
  for (size_t i = 0; i < ABX__COUNT(folders); i++)
    if (strcmp(name, folders[i]) == 0) return MAX_DEPTH;
  for (size_t i = 0; i < ABX__COUNT(files); i++)
    if (abx__starts_with(name, files[i])) return 0;
  return abx__ends_with(name, "HEAD") ? 0 : -1;
}

static int walk(search *self, const char *folder, int depth, bool is_git_folder);

static int visit(search *self, const char *folder, const char *name, int depth) {
  char real[PATH_MAX];
  if (!resolve(folder, name, real)) {
    /* The kernel follows a chain of links to a place whose name is too long to be told. */
    bool unknown = errno != ENOENT && errno != ENOTDIR && errno != ELOOP && errno != EACCES;
    return unknown ? add_outside(self->repository, folder, self->error) : 0;
  }
  /* Reading a FIFO or a terminal would never end. Git's users link files to /dev/null. */
  struct stat status;
  if (stat(real, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode) &&
      strcmp(real, "/dev/null") != 0)
    return abx__fail(self->error, ABX_EINVAL, "git's file %s/%s is neither a file nor a folder",
                     ABX__SHOWN(folder), ABX__SHOWN(name));
  if (!abx__repository_owns(self->repository, real) && !abx__path_within(real, folder))
    ABX__TRY(add_outside(self->repository, real, self->error));
  return depth > 0 ? walk(self, real, depth - 1, false) : 0;
}

/* `folder` has no links in it. */
static int walk(search *self, const char *folder, int depth, bool is_git_folder) {
  char key[PATH_MAX + 16];
  snprintf(key, sizeof key, "%d%s", is_git_folder ? -1 : depth, folder);
  int rc = is_new(self, self->walked, key);
  if (rc <= 0) return rc;
  DIR *listing = opendir(folder);
  /* A folder that can be entered and not listed could hide any link. */
  if (!listing && errno == EACCES) return add_outside(self->repository, folder, self->error);
  if (!listing)
    return errno == ENOTDIR || errno == ENOENT
               ? 0
               : abx__fail_errno(self->error, "cannot read %s", ABX__SHOWN(folder));
  rc = 0;
  for (const struct dirent *entry; rc == 0 && (entry = readdir(listing));) {
    const char *name = entry->d_name;
    int further = is_git_folder ? depth_for(name) : depth;
    if (entry->d_type == DT_REG || further < 0 || !strcmp(name, ".") || !strcmp(name, ".."))
      continue;
    if (entry->d_type != DT_DIR || further > 0) rc = visit(self, folder, name, further);
  }
  closedir(listing);
  return rc;
}

static int follow_alternates(search *self, const char *objects, int depth);

static int borrow_from(search *self, const char *from, const char *line, int depth) {
  char real[PATH_MAX];
  if (!resolve(from, line, real))
    return errno == ENAMETOOLONG ? add_outside(self->repository, from, self->error) : 0;
  int rc = is_new(self, self->borrowed, real);
  if (rc <= 0) return rc;
  ABX__TRY(abx__repository_leads_to(self->repository, real, self->error));
  ABX__TRY(walk(self, real, MAX_DEPTH, false));
  return follow_alternates(self, real, depth + 1);
}

static int follow_alternates(search *self, const char *objects, int depth) {
  char path[PATH_MAX];
  abx__buf lines = {.max = MAX_ALTERNATES_SIZE};
  ABX__TRY(abx__path(path, self->error, "%s/info/alternates", objects));
  if (!is_a(S_IFREG, path)) return 0;
  if (depth > MAX_DEPTH) return add_outside(self->repository, path, self->error);
  int rc = abx__read_file(path, &lines, self->error);
  char *rest, *line = rc == 0 && lines.len ? strtok_r((char *)lines.data, "\r\n", &rest) : NULL;
  for (; rc == 0 && line; line = strtok_r(NULL, "\r\n", &rest)) {
    if (*line == '#') continue;
    rc = borrow_from(self, objects, line, depth);
    /* libgit2 takes these from the process's working folder, where git would not. */
    if (rc == 0 && *line != '/' && (depth > 0 || *line != '.'))
      rc = borrow_from(self, ".", line, depth);
  }
  abx__buf_free(&lines);
  return rc;
}

static int search_git_folders(abx__repository *repository, abx__error *error) {
  char objects[PATH_MAX];
  search self = {repository, json_object(), json_object(), error};
  int rc = abx__path(objects, error, "%s/objects", repository->common);
  if (rc == 0) rc = walk(&self, repository->gitdir, 0, true);
  if (rc == 0) rc = walk(&self, repository->common, 0, true);
  if (rc == 0) rc = follow_alternates(&self, objects, 0);
  json_decref(self.walked);
  json_decref(self.borrowed);
  return rc;
}

static bool find_common_folder(abx__repository *self) {
  char line[PATH_MAX], real[PATH_MAX];
  bool shares = read_line(self->gitdir, "commondir", "", line);
  /* libgit2 would read more of that file than its first line. */
  struct stat status;
  if (resolve(self->gitdir, "commondir", real) &&
      (!shares || stat(real, &status) != 0 || (size_t)status.st_size > strlen(line) + 2))
    return false;
  return resolve(self->gitdir, shares ? line : ".", self->common) &&
         resolve(self->common, "objects", real) && resolve(self->common, "refs", real) &&
         abx__path(line, NULL, "%s/HEAD", self->gitdir) == 0 && lstat(line, &status) == 0;
}

static bool find_git_folders(abx__repository *self) {
  char line[PATH_MAX];
  bool is_file = read_line(self->top, ".git", "gitdir: ", line);
  return resolve(self->top, is_file ? line : ".git", self->gitdir) && find_common_folder(self);
}

static int check_includes(const abx__repository *self, abx__error *error) {
  if (strcmp(self->gitdir, self->common) != 0)
    ABX__TRY(abx__git_check_includes(self->gitdir, "config", error));
  ABX__TRY(abx__git_check_includes(self->common, "config", error));
  return abx__git_check_includes(self->gitdir, "config.worktree", error);
}

bool abx__git_folder_is_safe_to_open(const char *folder) {
  abx__repository self = {.outside = json_object()};
  self.top = self.gitdir;
  bool safe = self.outside && realpath(folder, self.gitdir) && find_common_folder(&self) &&
              check_includes(&self, NULL) == 0 && search_git_folders(&self, NULL) == 0;
  json_decref(self.outside);
  return safe;
}

int abx__repository_locate(abx__repository *repository, abx__error *error) {
  if (!find_git_folders(repository)) {
    *repository->gitdir = *repository->common = '\0';
    abx__fail(&repository->problem, ABX_ENOENT, "its .git is not a repository");
    return 0;
  }
  ABX__TRY(check_includes(repository, error));
  ABX__TRY(check_git_folders(repository, error));
  return search_git_folders(repository, error);
}
