/* Opens a repository, and asks the user before following its files to another's. */
#include "workspace/git/repository.h"

#include <stdlib.h>

#include "core/text.h"
#include "workspace/file/beneath.h"
#include "workspace/git/libgit.h"

int abx__git_check(int result, const char *what, abx__error *error) {
  if (result >= 0) return 0;
  const git_error *last = git_error_last();
  const char *cause = last && last->message ? last->message : "libgit2 gave no reason";
  return abx__fail(error, ABX_ESYS, "%s: %s", what, ABX__SHOWN(cause));
}

static void close_git(abx__repository *self) {
  git_repository_free(self->git);
  self->git = NULL;
}

/* Free `out` even after a failure. */
static int locate(const char *top, const char *path, const char *prefix, abx__repository **out,
                  abx__error *error) {
  abx__repository *self = *out = calloc(1, sizeof *self);
  if (!self) return abx__fail_memory(error);
  self->path = strdup(path);
  self->prefix = strdup(prefix);
  self->top = strdup(top);
  self->outside = json_object();
  self->settings = json_array();
  self->latest = json_object();
  if (!self->path || !self->prefix || !self->top || !self->outside || !self->settings ||
      !self->latest)
    return abx__fail_memory(error);
  ABX__TRY(abx__git_start(error));
  ABX__TRY(abx__repository_locate(self, error));
  /* This way of opening makes no check of the owner, and takes no notice of core.worktree. */
  if (*self->gitdir) git_repository_open_bare(&self->git, self->gitdir);
  return 0;
}

/* An extension that is unknown here may change the meaning of any file. */
static bool is_known_extension(const char *name, const char *value) {
  static const char *const known[][2] = {{"objectformat", "sha1"},
                                         {"objectformat", "sha256"},
                                         {"refstorage", "files"},
                                         {"refstorage", "reftable"},
                                         {"compatobjectformat"},
                                         {"noop"},
                                         {"noop-v1"},
                                         {"partialclone"},
                                         {"preciousobjects"},
                                         {"relativeworktrees"},
                                         {"worktreeconfig"}};
  for (size_t i = 0; i < ABX__COUNT(known); i++)
    if (strcmp(name, known[i][0]) == 0 && (!known[i][1] || strcmp(value, known[i][1]) == 0))
      return true;
  return false;
}

static void check_format(abx__repository *self) {
  const char *format = abx__repository_setting(self, "extensions.objectformat"), *key;
  self->id_size = format && strcmp(format, "sha256") == 0 ? ABX__MAX_OID_SIZE : ABX__OID_SIZE;
  const char *version = abx__repository_setting(self, "core.repositoryformatversion");
  if (!version || strcmp(version, "0") == 0) return;
  if (strcmp(version, "1") != 0)
    abx__fail(&self->problem, ABX_ENOTSUP, "its format has the version %s", ABX__SHOWN(version));
  json_t *setting;
  json_object_foreach(self->latest, key, setting) {
    if (abx__starts_with(key, "extensions.") && abx__repository_sets(self, key) &&
        !is_known_extension(key + strlen("extensions."), abx__repository_setting(self, key)))
      abx__fail(&self->problem, ABX_ENOTSUP, "it has the unknown %s", ABX__SHOWN(key));
  }
}

static int open_objects(abx__repository *self, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/objects", self->common));
  if (!(self->odb = abx__odb_new(self->id_size))) return abx__fail_memory(error);
  return abx__odb_add_folder(self->odb, path, error);
}

static int read_contents(abx__repository *self, abx__job *job, abx__error *error) {
  ABX__TRY(abx__repository_read_config(self, job, error));
  self->any_case = abx__repository_flag(self, "core.ignorecase");
  check_format(self);
  if (self->problem.code || self->has_reftables || self->id_size != ABX__OID_SIZE) close_git(self);
  if (!*self->gitdir) return 0;
  ABX__TRY(open_objects(self, error));
  abx__error cause;
  int rc = abx__repository_read_index(self, job, &cause);
  if (rc == ABX_ENOMEM || rc == ABX_ECANCELED) return abx__fail(error, rc, "%s", cause.text);
  if (rc < 0) {
    self->problem = cause;
    abx__repository_free_index(self);
    close_git(self);
  }
  return 0;
}

int abx__repository_open(abx__job *job, const char *top, const char *path, const char *prefix,
                         abx__repository **out, abx__error *error) {
  int rc = locate(top, path, prefix, out, error);
  if (rc == 0) rc = read_contents(*out, job, error);
  if (rc == 0) return 0;
  abx__repository_free(*out);
  *out = NULL;
  return rc;
}

int abx__repository_approve(abx__repository *repository, abx__asker *asker, abx__job *job,
                            const json_t *approved, abx__error *error) {
  json_t *subjects = json_array(), *value;
  abx__buf places = {0}; /* all of them, since the yes is for all */
  const char *place;
  bool failed = !subjects;
  json_object_foreach(repository->outside, place, value) {
    if (json_object_get(approved, place)) continue;
    char *subject = abx__format("git files lead to %s", place);
    failed |= !subject || json_array_append_new(subjects, abx__json_text(subject)) < 0;
    free(subject);
    abx__buf_printf(&places, "%s%s", places.len ? ", " : "", ABX__SHOWN(place));
  }
  char *question =
      abx__format("The git files of %s lead outside it, to %s. May boxes read from there?",
                  ABX__SHOWN(repository->top), places.len ? (char *)places.data : "");
  int rc = failed || places.bad || !question
               ? abx__fail_memory(error)
               : abx__approve_each(asker, job, subjects, question, NULL, error);
  if (rc <= 0) {
    repository->refused = true;
    abx__fail(&repository->problem, ABX_EPOLICY,
              "its git files lead outside it, which needs your yes: see agentbox approve");
    close_git(repository);
  }
  free(question);
  abx__buf_free(&places);
  json_decref(subjects);
  return rc < 0 ? rc : 0;
}

abx__odb *abx__repository_objects(const json_t *copied) {
  abx__repository *self = NULL;
  abx__odb *objects = NULL;
  const char *top = abx__json_string(copied, "top");
  const json_t *approved = json_object_get(copied, "outside");
  /* A box without that list was made before there was one. */
  if (top && locate(top, "", "", &self, NULL) == 0 &&
      (!approved || abx__repository_approve(self, NULL, NULL, approved, NULL) == 0) &&
      !self->problem.code) {
    self->id_size = abx__json_bool(copied, "sha256") ? ABX__MAX_OID_SIZE : ABX__OID_SIZE;
    if (open_objects(self, NULL) == 0) {
      objects = self->odb;
      self->odb = NULL;
    }
  }
  abx__repository_free(self);
  return objects;
}

bool abx__is_lfs_pointer_to(abx__odb *odb, const abx__oid *id, const abx__content *content) {
  abx__buf pointer = {.max = ABX__MAX_LFS_POINTER};
  char hex[ABX__HASH_HEX_SIZE];
  abx__state state = abx__state_of(content);
  bool same = abx__odb_read(odb, id, &pointer, NULL) >= 0 &&
              abx__starts_with((const char *)pointer.data, "version https://git-lfs") &&
              abx__content_sha256(content, state.hash, NULL) == 0;
  abx__hex(hex, state.hash, sizeof state.hash);
  same = same && strstr((const char *)pointer.data, hex);
  abx__buf_free(&pointer);
  return same;
}

void abx__repository_free(abx__repository *repository) {
  if (!repository) return;
  abx__repository_free_index(repository);
  git_repository_free(repository->git);
  abx__odb_free(repository->odb);
  json_decref(repository->settings);
  json_decref(repository->latest);
  json_decref(repository->outside);
  free(repository->path);
  free(repository->prefix);
  free(repository->top);
  free(repository);
}

int abx__repository_reopen(abx__job *job, const json_t *copied, abx__repository **out,
                           abx__error *error) {
  abx__repository *self;
  *out = NULL;
  ABX__TRY(abx__repository_open(job, abx__json_string_or_empty(copied, "top"),
                                abx__json_string_or_empty(copied, "path"),
                                abx__json_string_or_empty(copied, "prefix"), &self, error));
  int rc = abx__repository_approve(self, NULL, job, json_object_get(copied, "outside"), error);
  if (rc == 0 && !self->problem.code && self->odb)
    *out = self;
  else
    abx__repository_free(self);
  return rc;
}
