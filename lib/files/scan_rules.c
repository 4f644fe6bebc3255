/* Gathers the rules that a scan goes by. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/glob.h"
#include "core/text.h"
#include "files/beneath.h"
#include "files/content.h"
#include "files/libgit.h"
#include "files/paths.h"
#include "files/scan.h"
#include "policy/ascii.h"

enum { MAX_IGNORE_FILE = 16 << 20 };

/* An ignore file that exists but cannot be read is an error: it may be what hides a secret. */
static int add_file(abx__scan *scan, int at, const char *name, int flags, const char *folder,
                    const char *prefix, abx__error *error) {
  struct stat status;
  int fd = openat(at, name, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | flags);
  if (fd < 0 && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP)) return 0;
  if (fd < 0 && at == AT_FDCWD && access(name, F_OK) != 0) return 0;
  abx__buf text = {.max = MAX_IGNORE_FILE};
  int rc = 0;
  if (fd < 0 || fstat(fd, &status) != 0) {
    rc = abx__fail_errno(error, "cannot read the ignore rules in %s%s%s",
                         at == AT_FDCWD ? "" : ABX__SHOWN(folder),
                         at != AT_FDCWD && *folder ? "/" : "", ABX__SHOWN(name));
  } else if (S_ISREG(status.st_mode)) {
    abx__content content = abx__content_of_fd(0, fd, 0, (uint64_t)status.st_size);
    rc = abx__content_load(&content, &text, error);
  }
  if (rc == 0 && text.len)
    rc = abx__ignores_add(&scan->rules, at == AT_FDCWD ? ABX__RULES_OUTSIDE : ABX__RULES_IGNORE,
                          folder, prefix, text.data, text.len, error);
  abx__buf_free(&text);
  abx__close(&fd);
  return rc;
}

int abx__scan_ignore_file(abx__scan *scan, int folder_fd, const char *folder, abx__error *error) {
  return add_file(scan, folder_fd, ".gitignore", O_NOFOLLOW, folder, "", error);
}

/* The rules go to the guest, and a .git that came in an archive could name any file for them. */
static int check_named_by_repository(const char *path, abx__error *error) {
  char real[PATH_MAX];
  struct stat status;
  if (!realpath(path, real) || stat(real, &status) != 0 || !S_ISREG(status.st_mode)) return 0;
  const char *name = abx__last_name(real);
  if (strcasestr(name, "ignore") || strcasestr(name, "exclude")) return 0;
  return abx__fail(
      error, ABX_EPOLICY,
      "the repository takes ignore rules from %s, which the box would see; if they are "
      "yours, put \"ignore\" in the file's name",
      ABX__SHOWN(real));
}

static bool names_own_file(const abx__repository *repository) {
  git_config_entry *entry;
  if (git_config_get_entry(&entry, repository->config, "core.excludesfile") != 0) return false;
  bool is_own = entry->level >= GIT_CONFIG_LEVEL_LOCAL;
  git_config_entry_free(entry);
  return is_own;
}

static int find_users_file(const abx__scan *scan, const abx__repository *repository,
                           char path[PATH_MAX], abx__error *error) {
  const char *home = scan->folders->user_home ? scan->folders->user_home : "", *named;
  const char *xdg = getenv("XDG_CONFIG_HOME");
  if (git_config_get_string(&named, repository->config, "core.excludesfile") != 0)
    return xdg && *xdg == '/' ? abx__path(path, error, "%s/git/ignore", xdg)
                              : abx__path(path, error, "%s/.config/git/ignore", home);
  if (abx__starts_with(named, "~/")) return abx__path(path, error, "%s%s", home, named + 1);
  return abx__path(path, error, "%s/%s", *named == '/' ? "" : repository->top, named);
}

int abx__scan_repository_rules(abx__scan *scan, const abx__repository *repository,
                               abx__error *error) {
  char path[PATH_MAX];
  const char *folder = repository->path, *prefix = repository->prefix;
  ABX__TRY(abx__ignores_add(&scan->rules, ABX__RULES_REPOSITORY, folder, "", "", 0, error));
  ABX__TRY(find_users_file(scan, repository, path, error));
  if (names_own_file(repository)) ABX__TRY(check_named_by_repository(path, error));
  ABX__TRY(add_file(scan, AT_FDCWD, path, 0, folder, prefix, error));
  ABX__TRY(abx__path(path, error, "%sinfo/exclude", git_repository_commondir(repository->git)));
  ABX__TRY(check_named_by_repository(path, error));
  ABX__TRY(add_file(scan, AT_FDCWD, path, 0, folder, prefix, error));
  for (const char *rest = prefix; *rest; rest = strchr(rest, '/') + 1) {
    ABX__TRY(
        abx__path(path, error, "%s/%.*s.gitignore", repository->top, (int)(rest - prefix), prefix));
    ABX__TRY(add_file(scan, AT_FDCWD, path, O_NOFOLLOW, folder, rest, error));
  }
  return 0;
}

/* Where libgit2 cannot read the repository, what the user ignores must still stay out. */
int abx__scan_unread_repository_rules(abx__scan *scan, const char *top, const char *folder,
                                      abx__error *error) {
  char path[PATH_MAX];
  git_config *users = NULL;
  abx__repository stand_in = {.top = (char *)top};
  ABX__TRY(abx__git_start(error));
  int rc = git_config_open_default(&users);
  if (rc == 0) rc = git_config_snapshot(&stand_in.config, users);
  rc = abx__git_check(rc, "cannot read your git configuration", error);
  if (rc == 0) rc = find_users_file(scan, &stand_in, path, error);
  git_config_free(stand_in.config);
  git_config_free(users);
  ABX__TRY(rc);
  ABX__TRY(add_file(scan, AT_FDCWD, path, 0, folder, "", error));
  ABX__TRY(abx__path(path, error, "%s/.git/info/exclude", top));
  ABX__TRY(check_named_by_repository(path, error));
  return add_file(scan, AT_FDCWD, path, 0, folder, "", error);
}

/* Frees `text`. */
static int add_text(abx__ignores *rules, abx__rule_kind kind, abx__buf *text, abx__error *error) {
  int rc = text->bad ? abx__fail_memory(error) : 0;
  if (rc == 0 && text->len)
    rc = abx__ignores_add(rules, kind, "", "", text->data, text->len, error);
  abx__buf_free(text);
  return rc;
}

/* Each letter becomes a class, so the pattern says this by itself wherever it is stored or sent. */
static void add_in_any_case(abx__buf *text, const char *pattern) {
  for (const char *end; *pattern; pattern = end) {
    end = *pattern == '[' ? abx__glob_class_end(pattern) : NULL;
    if (!end) end = pattern + (pattern[0] == '\\' && pattern[1] ? 2 : 1);
    if (abx__ascii_letter(*pattern))
      abx__buf_printf(text, "[%c%c]", abx__ascii_lower(*pattern), abx__ascii_upper(*pattern));
    else
      abx__buf_add(text, pattern, (size_t)(end - pattern));
  }
}

static int add_list(abx__ignores *rules, abx__rule_kind kind, const json_t *list,
                    abx__error *error) {
  abx__buf text = {0};
  size_t i;
  json_t *item;
  json_array_foreach(list, i, item) {
    const char *pattern = json_string_value(item);
    if (!pattern) continue;
    if (pattern[0] == '#') abx__buf_text(&text, "\\");
    pattern += abx__starts_with(pattern, "./");
    if (kind == ABX__RULES_EXCLUDE && *pattern != '!')
      add_in_any_case(&text, pattern);
    else
      abx__buf_text(&text, pattern);
    abx__buf_text(&text, "\n");
  }
  return add_text(rules, kind, &text, error);
}

static void add_own_folder(const abx__scan *scan, const char *folder, abx__buf *text) {
  char real[PATH_MAX];
  if (!realpath(folder, real)) snprintf(real, sizeof real, "%s", folder);
  const char *inside = abx__path_beneath(real + 1, scan->root + 1);
  if (!inside) return;
  abx__buf_text(text, "/");
  for (; *inside; inside++) {
    if (strchr("\\*?[ ", *inside)) abx__buf_text(text, "\\");
    abx__buf_u8(text, (uint8_t)(*inside == '\n' ? '?' : *inside));
  }
  abx__buf_text(text, "\n");
}

int abx__scan_add_lists(abx__ignores *rules, const json_t *workspace, abx__error *error) {
  ABX__TRY(add_list(rules, ABX__RULES_INCLUDE, json_object_get(workspace, "include"), error));
  return add_list(rules, ABX__RULES_EXCLUDE, json_object_get(workspace, "exclude"), error);
}

int abx__scan_policy_rules(abx__scan *scan, abx__error *error) {
  ABX__TRY(abx__scan_add_lists(&scan->rules, scan->settings, error));
  /* Last, so that no "!" in the policy undoes it. */
  abx__buf text = {0};
  add_own_folder(scan, scan->folders->config, &text);
  add_own_folder(scan, scan->folders->data, &text);
  add_own_folder(scan, scan->folders->cache, &text);
  return add_text(&scan->rules, ABX__RULES_EXCLUDE, &text, error);
}
