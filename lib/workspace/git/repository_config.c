/* Reads a repository's settings. Git itself resolves them, since libgit2 knows neither its
 * variables, nor a worktree's own file, nor every kind of conditional include. libgit2 reads what
 * git will not. */
#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/text.h"
#include "workspace/git/program.h"
#include "workspace/git/repository.h"

static const struct {
  const char *key, *in_xdg, *in_common;
} places[ABX__GIT_PLACES] = {
    [ABX__USERS_IGNORES] = {"core.excludesfile", .in_xdg = "ignore"},
    [ABX__USERS_ATTRIBUTES] = {"core.attributesfile", .in_xdg = "attributes"},
    [ABX__INFO_EXCLUDE] = {.in_common = "info/exclude"},
    [ABX__INFO_ATTRIBUTES] = {.in_common = "info/attributes"},
    [ABX__LFS_STORAGE] = {"lfs.storage", .in_common = "lfs"},
};

static const char *field(const json_t *setting, size_t i) {
  return json_string_value(json_array_get(setting, i));
}

static const json_t *find(const abx__repository *self, const char *key) {
  return key ? json_object_get(self->latest, key) : NULL;
}

const char *abx__repository_setting(const abx__repository *repository, const char *key) {
  return field(find(repository, key), 1);
}

static bool is_true(const char *value) {
  int truth = 0;
  return value && git_config_parse_bool(&truth, value) == 0 && truth;
}

bool abx__repository_flag(const abx__repository *repository, const char *key) {
  return is_true(abx__repository_setting(repository, key));
}

bool abx__repository_sets(const abx__repository *repository, const char *key) {
  return json_is_true(json_array_get(find(repository, key), 2));
}

/* The length of NAME if `key` is `section`NAME`ending`, else 0. */
static size_t name_length(const char *key, const char *section, const char *ending) {
  size_t around = strlen(section) + strlen(ending);
  return strlen(key) > around && abx__starts_with(key, section) && abx__ends_with(key, ending)
             ? strlen(key) - around
             : 0;
}

char *abx__repository_promisor(const abx__repository *repository) {
  const char *named = abx__repository_setting(repository, "extensions.partialclone");
  if (named) return strdup(named);
  for (size_t i = 0; i < json_array_size(repository->settings); i++) {
    const char *key = field(json_array_get(repository->settings, i), 0);
    size_t len = name_length(key, "remote.", ".promisor");
    if (len && abx__repository_flag(repository, key)) return strndup(key + strlen("remote."), len);
  }
  return NULL;
}

bool abx__repository_filters(const abx__repository *repository, json_t *names) {
  static const char *const endings[] = {".clean", ".smudge", ".process"};
  bool failed = !names;
  for (size_t i = 0; i < json_array_size(repository->settings); i++) {
    const char *key = field(json_array_get(repository->settings, i), 0);
    for (size_t j = 0; j < ABX__COUNT(endings); j++) {
      size_t len = name_length(key, "filter.", endings[j]);
      if (!len || !*abx__repository_setting(repository, key)) continue;
      char *name = strndup(key + strlen("filter."), len);
      failed |= !name || json_object_set_nocheck(names, name, json_true()) < 0;
      free(name);
    }
  }
  return !failed;
}

/* ---- Places ---------------------------------------------------------------------------------- */

static int expand(const char *from, const char *named, char out[PATH_MAX], abx__error *error) {
  if (*named != '~') return abx__path(out, error, "%s/%s", *named == '/' ? "" : from, named);
  char user[PATH_MAX], memory[4096];
  struct passwd account, *found = NULL;
  size_t len = strcspn(named, "/");
  ABX__TRY(abx__path(user, error, "%.*s", (int)len - 1, named + 1));
  if (*user) getpwnam_r(user, &account, memory, sizeof memory, &found);
  const char *home = !*user ? getenv("HOME") : found ? found->pw_dir : NULL;
  return home ? abx__path(out, error, "%s%s", home, named + len) : 0;
}

int abx__repository_setting_path(const abx__repository *repository, const char *key,
                                 char out[PATH_MAX], abx__error *error) {
  const char *named = abx__repository_setting(repository, key);
  *out = '\0';
  return named && *named ? expand(repository->top, named, out, error) : 0;
}

int abx__repository_place(const abx__repository *repository, abx__git_place place,
                          char out[PATH_MAX], abx__error *error) {
  const char *named = abx__repository_setting(repository, places[place].key);
  const char *xdg = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME");
  const char *common = repository->common, *in_xdg = places[place].in_xdg;
  *out = '\0';
  if (named && *named) return expand(in_xdg ? repository->top : common, named, out, error);
  if (!in_xdg) return *common ? abx__path(out, error, "%s/%s", common, places[place].in_common) : 0;
  if (named) return 0;
  if (xdg && *xdg)
    return abx__path(out, error, "%s/%s/git/%s", *xdg == '/' ? "" : repository->top, xdg, in_xdg);
  return home ? abx__path(out, error, "%s/.config/git/%s", home, in_xdg) : 0;
}

/* A path in the user's own settings is trusted, unless it lies in the project and may be a link. */
static int follow_places(abx__repository *self, abx__error *error) {
  for (abx__git_place place = 0; place < ABX__GIT_PLACES; place++) {
    char path[PATH_MAX];
    const json_t *setting = find(self, places[place].key);
    const char *named = field(setting, 1);
    ABX__TRY(abx__repository_place(self, place, path, error));
    bool is_users = setting ? !json_is_true(json_array_get(setting, 2)) && strspn(named, "/~")
                            : places[place].in_xdg != NULL;
    if (!*path || is_users) continue;
    if (place != ABX__LFS_STORAGE) {
      ABX__TRY(abx__repository_leads_to_rules(self, path, error));
      continue;
    }
    /* An export makes what is missing of it. */
    for (char *slash; access(path, F_OK) != 0 && (slash = strrchr(path + 1, '/'));) *slash = '\0';
    ABX__TRY(abx__repository_leads_to(self, access(path, F_OK) == 0 ? path : "/", error));
  }
  return 0;
}

/* ---- Reading --------------------------------------------------------------------------------- */

/* A key without a value means true. */
static int add(abx__repository *self, const char *key, const char *value, bool is_own,
               abx__error *error) {
  json_t *setting =
      json_pack("[oob]", abx__json_text(key), abx__json_text(value ? value : "true"), is_own);
  return json_array_append_new(self->settings, setting) ||
                 json_object_set_nocheck(self->latest, field(setting, 0), setting)
             ? abx__fail_memory(error)
             : 0;
}

/* Each setting is its scope, its origin, and its key with a line break and its value. */
static int add_listed(abx__repository *self, abx__buf *list, bool *has_own, abx__error *error) {
  char *at = (char *)list->data, *end = list->len ? at + list->len : at;
  while (at < end) {
    char *fields[3];
    for (size_t i = 0; i < ABX__COUNT(fields); i++, at += strlen(at) + 1) {
      if (at >= end) return abx__fail(error, ABX_EPROTO, "git listed its settings in part");
      fields[i] = at;
    }
    char *key = fields[2], *value = strchr(key, '\n');
    if (value) *value++ = '\0';
    /* That is how abx__git_run() turns hooks off. */
    if (!strcmp(fields[0], "command") && !strcmp(key, "core.hookspath") && value &&
        !strcmp(value, "/dev/null"))
      continue;
    bool is_own = strcmp(fields[0], "local") == 0 || strcmp(fields[0], "worktree") == 0;
    *has_own |= is_own;
    ABX__TRY(add(self, key, value, is_own, error));
    /* An included file matters only if a guest would get something of it. */
    if (is_own && abx__git_setting_goes_in(key) && abx__starts_with(fields[1], "file:"))
      ABX__TRY(abx__repository_leads_to(self, fields[1] + strlen("file:"), error));
  }
  return 0;
}

typedef struct file_reader {
  abx__repository *repository;
  bool is_own;
} file_reader;

/* libgit2 does not say which file it included, so a guest gets nothing of those. */
static int add_entry(const git_config_entry *entry, void *user) {
  const file_reader *reader = user;
  if (reader->is_own && entry->include_depth && abx__git_setting_goes_in(entry->name)) return 0;
  return add(reader->repository, entry->name, entry->value, reader->is_own, NULL);
}

static int add_file(abx__repository *self, const char *folder, const char *name, bool is_own,
                    abx__error *error) {
  char path[PATH_MAX];
  git_config *config = NULL;
  if (!name || !folder) return 0;
  ABX__TRY(abx__path(path, error, "%s/%s", folder, name));
  if (access(path, R_OK) != 0) return 0;
  int rc = git_config_new(&config);
  if (rc == 0) rc = git_config_add_file_ondisk(config, path, GIT_CONFIG_LEVEL_APP, self->git, 0);
  if (rc == 0) rc = git_config_foreach(config, add_entry, &(file_reader){self, is_own});
  rc = abx__git_check(rc, "cannot read git's configuration", error);
  git_config_free(config);
  return rc;
}

static int add_users_files(abx__repository *self, abx__error *error) {
  const char *system = getenv("GIT_CONFIG_SYSTEM"), *global = getenv("GIT_CONFIG_GLOBAL");
  const char *xdg = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME");
  if (!is_true(getenv("GIT_CONFIG_NOSYSTEM")) && (!system || *system))
    ABX__TRY(add_file(self, "", system ? system : "etc/gitconfig", false, error));
  if (global) return *global ? add_file(self, "", global, false, error) : 0;
  ABX__TRY(xdg && *xdg ? add_file(self, xdg, "git/config", false, error)
                       : add_file(self, home, ".config/git/config", false, error));
  return add_file(self, home, ".gitconfig", false, error);
}

/* Git leaves them out if the repository has an extension that it does not know. */
static void add_own_files(abx__repository *self) {
  if (add_file(self, self->common, "config", true, &self->problem) == 0 &&
      abx__repository_flag(self, "extensions.worktreeconfig"))
    add_file(self, self->gitdir, "config.worktree", true, &self->problem);
}

int abx__repository_read_config(abx__repository *repository, abx__job *job, abx__error *error) {
  static const char *const args[] = {"config",       "--list",        "-z",
                                     "--show-scope", "--show-origin", NULL};
  abx__buf list = {0};
  bool has_own = false;
  int rc = abx__git_run(job, *repository->gitdir ? repository->top : NULL, args, &list, error);
  if (rc == 0)
    rc = add_listed(repository, &list, &has_own, error);
  else if (rc != ABX_ECANCELED && rc != ABX_ENOMEM && rc != ABX_ETIMEDOUT)
    rc = add_users_files(repository, error);
  abx__buf_free(&list);
  ABX__TRY(rc);
  if (*repository->gitdir && !has_own) add_own_files(repository);
  const char *storage = abx__repository_setting(repository, "extensions.refstorage");
  repository->has_reftables = storage && strcmp(storage, "reftable") == 0;
  if (repository->has_reftables && !has_own)
    abx__fail(&repository->problem, ABX_ENOTSUP, "its reftables need git 2.45 or later");
  return follow_places(repository, error);
}
