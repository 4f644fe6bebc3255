/* Walks a workspace on the host, and leaves out what is ignored or holds a credential. */
#include "workspace/copy_in/scan.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "workspace/copy_in/tracked_tokens.h"
#include "workspace/credentials/credentials.h"
#include "workspace/file/beneath.h"
#include "workspace/path/paths.h"

/* The folder that is being read. */
typedef struct place {
  int fd;
  size_t index, path_len;
  abx__standing standing;
  const abx__repository *repository;
  bool ignores_all; /* so its .gitignore has no say */
} place;

typedef struct walker {
  abx__scan *scan;
  char path[PATH_MAX + NAME_MAX + 2];
  abx__error *error;
} walker;

static int add_item(walker *self, size_t parent, const struct stat *status) {
  abx__scan *scan = self->scan;
  abx__scanned item = {.path = strdup(self->path), .parent = parent, .status = *status};
  if (item.path) abx__buf_add(&scan->memory, &item, sizeof item);
  if (!item.path || scan->memory.bad) {
    free(item.path);
    return abx__fail_memory(self->error);
  }
  scan->items = (void *)scan->memory.data;
  scan->count++;
  if (S_ISDIR(status->st_mode)) return 0;
  scan->bytes += abx__data_size(status);
  abx__job_progress(scan->job, "looking through the workspace", ++scan->files, 0, "files");
  return 0;
}

/* A file that has vanished is skipped. Running out of descriptors or memory must not drop files. */
static int note_unreadable(walker *self) {
  if (errno == EACCES || errno == EPERM || errno == ENAMETOOLONG)
    abx__mention(&self->scan->mentions[ABX__UNREADABLE], self->path);
  else if (errno != ENOENT)
    return abx__fail_errno(self->error, "cannot read %s in the workspace", ABX__SHOWN(self->path));
  return 0;
}

static int open_repository(walker *self, const char *top, const char *prefix,
                           abx__repository **out) {
  abx__scan *scan = self->scan;
  ABX__TRY(abx__repository_open(scan->job, top, self->path, prefix, out, self->error));
  return abx__repository_approve(*out, scan->asker, scan->job, NULL, self->error);
}

static void note_without_git(walker *self, const abx__repository *repository) {
  char note[sizeof self->path + sizeof repository->problem.text + 4];
  snprintf(note, sizeof note, "%s (%s)", *self->path ? self->path : ".", repository->problem.text);
  abx__mention(&self->scan->mentions[ABX__WITHOUT_GIT], note);
}

/* One that cannot be copied still says what is ignored and what is tracked. */
static int use_repository(walker *self, place *here, const char *top, const char *prefix) {
  abx__scan *scan = self->scan;
  abx__repository *repository = NULL;
  int rc = open_repository(self, top, prefix, &repository);
  if (rc == 0 && *prefix) rc = abx__scan_is_ignored_above(repository, self->error);
  /* A repository above that ignores all of it, such as one of dotfiles, would leave nothing. */
  bool disowns = rc > 0 && !abx__repository_tracks(repository, "", true);
  if (rc >= 0 && !disowns && repository->problem.code) note_without_git(self, repository);
  /* To git, a folder whose .git is no repository belongs to the one around it. */
  if (rc < 0 || disowns || (!*repository->gitdir && here->repository)) {
    abx__repository_free(repository);
    return rc < 0 ? rc : 0;
  }
  abx__repository_free(scan->items[here->index].repository);
  here->repository = scan->items[here->index].repository = repository;
  here->ignores_all = rc > 0;
  ABX__TRY(abx__scan_repository_rules(scan, repository, self->error));
  return here->ignores_all ? abx__scan_ignore_all(scan, self->error) : 0;
}

static int find_repository_above(walker *self, place *here) {
  char top[PATH_MAX], marker[PATH_MAX], prefix[PATH_MAX];
  const char *root = self->scan->root;
  ABX__TRY(abx__path(top, self->error, "%s", root));
  for (char *slash; (slash = strrchr(top, '/')) && slash[1];) {
    *slash = '\0';
    ABX__TRY(abx__path(marker, self->error, "%s/.git", top));
    if (access(marker, F_OK) != 0) continue;
    ABX__TRY(abx__path(prefix, self->error, "%s/", root + (slash - top) + 1));
    ABX__TRY(use_repository(self, here, top, prefix));
    if (!here->repository || *here->repository->gitdir) break;
  }
  return 0;
}

static int find_repository(walker *self, place *here) {
  if (faccessat(here->fd, ".git", F_OK, 0) != 0)
    return here->index == 0 ? find_repository_above(self, here) : 0;
  char top[PATH_MAX];
  ABX__TRY(
      abx__path(top, self->error, "%s%s%s", self->scan->root, here->index ? "/" : "", self->path));
  ABX__TRY(use_repository(self, here, top, ""));
  if (here->index == 0 && !*here->repository->gitdir) return find_repository_above(self, here);
  /* A submodule in an ignored folder has its own rules. */
  if (self->scan->items[here->index].repository && here->standing == ABX__IGNORED &&
      !abx__ignores_reach_into(&self->scan->rules, here->standing, self->path))
    here->standing = ABX__PLAIN;
  return 0;
}

static int pass_over(walker *self, const struct stat *status) {
  abx__buf_u32(&self->scan->passed, status->st_mode);
  abx__buf_string(&self->scan->passed, self->path);
  return 0;
}

static int visit_file(walker *self, const place *here, const char *name,
                      const struct stat *status) {
  abx__scan *scan = self->scan;
  if (!S_ISREG(status->st_mode) && !S_ISLNK(status->st_mode)) return 0;
  abx__standing standing = abx__ignores_step(&scan->rules, here->standing, self->path, false);
  if (standing == ABX__EXCLUDED) return 0;
  if (standing == ABX__INCLUDED) return add_item(self, here->index, status);

  bool is_regular = S_ISREG(status->st_mode);
  if (abx__repository_tracks(here->repository, self->path, false)) {
    int goes_in = is_regular && abx__credential_by_name(self->path)
                      ? abx__scan_tracked_credential(scan, here->fd, name, self->path, self->error)
                      : 1;
    return goes_in > 0 ? add_item(self, here->index, status) : goes_in;
  }
  bool credential = abx__is_credential_file(here->fd, name, self->path);
  if (credential) abx__mention(&scan->mentions[ABX__LEFT_OUT], self->path);
  if (credential) return 0;
  if (standing == ABX__IGNORED) return pass_over(self, status);
  ABX__TRY(add_item(self, here->index, status));
  scan->items[scan->count - 1].needs_search = is_regular && !abx__is_installed_package(self->path);
  return 0;
}

bool abx__scan_admits(abx__scan *scan, const char *path, const abx__buf *content, abx__cur known) {
  bool credential_in_it = abx__holds_new_credential(content->data, content->len, known);
  if (credential_in_it) abx__mention(&scan->mentions[ABX__LEFT_OUT], path);
  return !credential_in_it;
}

static int walk(walker *self, place *here);

/* A .git file may name a folder of the work tree, such as .bare, which has all that .git would. */
static bool is_git_folder(const walker *self, const abx__repository *repository) {
  const char *within = repository ? abx__path_beneath(repository->common, self->scan->root) : NULL;
  return within && strcmp(within, self->path) == 0;
}

static int visit_folder(walker *self, const place *parent, const char *name,
                        const struct stat *status) {
  abx__scan *scan = self->scan;
  place here = {.index = scan->count,
                .path_len = strlen(self->path),
                .standing = abx__ignores_step(&scan->rules, parent->standing, self->path, true),
                .repository = parent->repository};
  if (here.standing == ABX__EXCLUDED || is_git_folder(self, here.repository)) return 0;
  if (here.standing == ABX__IGNORED && !abx__repository_tracks(here.repository, self->path, true) &&
      !abx__ignores_reach_into(&scan->rules, here.standing, self->path))
    return pass_over(self, status);
  here.fd = openat(parent->fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (here.fd < 0) return note_unreadable(self);
  int rc = add_item(self, parent->index, status);
  if (rc == 0) return walk(self, &here);
  close(here.fd);
  return rc;
}

static bool is_on_the_way(const json_t *only, const char *path) {
  for (size_t i = 0; i < json_array_size(only); i++)
    if (abx__path_within(json_string_value(json_array_get(only, i)), path)) return true;
  return !only;
}

static int visit(walker *self, const place *here, const char *name) {
  size_t len = strlen(name), at = here->path_len;
  if ((len <= 2 && strncmp(name, "..", len) == 0) || abx__is_git_name(name, len) ||
      abx__starts_with(name, ABX__TEMPORARY_PREFIX))
    return 0;
  if (at) self->path[at++] = '/';
  memcpy(self->path + at, name, len + 1);
  if (!is_on_the_way(self->scan->only, self->path)) return 0;
  struct stat status;
  errno = ENAMETOOLONG;
  if (at + len >= PATH_MAX || fstatat(here->fd, name, &status, AT_SYMLINK_NOFOLLOW) != 0)
    return note_unreadable(self);
  return (S_ISDIR(status.st_mode) ? visit_folder : visit_file)(self, here, name, &status);
}

/* Some people make their project's own folder the environment. */
static bool holds_only_environment(int folder_fd) {
  static const char *const parts[] = {".",     "..",      "bin", "etc",   "lib",
                                      "lib64", "include", "man", "share", "pyvenv.cfg"};
  int fd = openat(folder_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  DIR *listing = fd < 0 ? NULL : fdopendir(fd);
  bool is_part = listing != NULL;
  for (const struct dirent *entry; is_part && (entry = readdir(listing));) {
    is_part = false;
    for (size_t i = 0; i < ABX__COUNT(parts); i++) is_part |= strcmp(entry->d_name, parts[i]) == 0;
  }
  if (listing)
    closedir(listing);
  else
    abx__close(&fd);
  return is_part;
}

/* Python before 3.13 writes no .gitignore into a virtual environment. A copy would lack the parts
 * that the project's patterns happen to match, such as pip's "build". */
static bool is_untracked_environment(const walker *self, const place *here) {
  return here->index && here->standing == ABX__PLAIN && self->scan->settings->lends_dependencies &&
         faccessat(here->fd, "pyvenv.cfg", F_OK, 0) == 0 && holds_only_environment(here->fd) &&
         !abx__repository_tracks(here->repository, self->path, true);
}

/* Takes here->fd. */
static int walk(walker *self, place *here) {
  DIR *folder = fdopendir(here->fd);
  if (!folder) {
    abx__close(&here->fd);
    return note_unreadable(self);
  }
  int rc = abx__job_cancelled(self->scan->job) ? abx__fail(self->error, ABX_ECANCELED, "cancelled")
                                               : find_repository(self, here);
  /* One that cannot be entered has no readable files for its rules to hide. */
  if (rc == 0 && !here->ignores_all && faccessat(here->fd, ".", X_OK, 0) == 0)
    rc = abx__scan_ignore_file(self->scan, here->repository, here->fd, self->path, self->error);
  if (rc == 0 && is_untracked_environment(self, here))
    rc = abx__ignores_add(&self->scan->rules, ABX__RULES_IGNORE, self->path, "", "*", 1,
                          self->error);
  while (rc == 0) {
    errno = 0;
    struct dirent *entry = readdir(folder);
    if (!entry) {
      self->path[here->path_len] = '\0';
      rc = errno ? note_unreadable(self) : 0;
      break;
    }
    rc = visit(self, here, entry->d_name);
  }
  closedir(folder);
  return rc;
}

int abx__scan_run(abx__scan *scan, abx__error *error) {
  walker self = {.scan = scan, .error = error};
  struct stat status;
  scan->root_fd = open(scan->root, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (scan->root_fd < 0 || fstat(scan->root_fd, &status) != 0)
    return abx__fail_errno(error, "cannot read the workspace %s", ABX__SHOWN(scan->root));
  /* Nothing else would tell the user which files these are. */
  for (size_t i = 0; i < ABX__MENTION_KINDS; i++) scan->mentions[i].in_full = true;
  ABX__TRY(abx__scan_policy_rules(scan, error));
  ABX__TRY(add_item(&self, 0, &status));
  place top = {.fd = fcntl(scan->root_fd, F_DUPFD_CLOEXEC, 0)};
  return walk(&self, &top);
}

void abx__scan_free(abx__scan *scan) {
  for (size_t i = 0; i < scan->count; i++) {
    free(scan->items[i].path);
    abx__repository_free(scan->items[i].repository);
  }
  abx__close(&scan->root_fd);
  abx__ignores_free(&scan->rules);
  json_decref(scan->tokens);
  abx__buf_free(&scan->passed);
  abx__buf_free(&scan->memory);
  for (size_t i = 0; i < ABX__MENTION_KINDS; i++) abx__buf_free(&scan->mentions[i].text);
}

void abx__scan_report(abx__scan *scan, size_t told[ABX__MENTION_KINDS]) {
  static const char *const words[ABX__MENTION_KINDS][2] = {
      [ABX__LEFT_OUT] = {"left out as credentials", "   copy one in with workspace.include"},
      [ABX__UNAPPROVED] = {"left out for their tokens, though git tracks them", ""},
      [ABX__TRACKED_CREDENTIAL] =
          {"warning: copied, since git tracks them, though they look like credentials",
           "   keep one out with workspace.exclude"},
      [ABX__UNREADABLE] = {"warning: left out, since they cannot be read", ""},
      [ABX__WITHOUT_GIT] = {"warning: copied without its git repository", ""},
  };
  for (size_t i = 0; i < ABX__MENTION_KINDS; i++) {
    abx__mentions *mentions = &scan->mentions[i];
    const char *line = !told || told[i] != mentions->count ? abx__mentions_text(mentions) : "";
    for (size_t len; (len = strcspn(line, "\n")); line += len + (line[len] != '\0'))
      abx__job_notice(scan->job, "workspace", "%s: %.*s%s", words[i][0], (int)len, line,
                      line[len] ? "" : words[i][1]);
    if (told) told[i] = mentions->count;
  }
}
