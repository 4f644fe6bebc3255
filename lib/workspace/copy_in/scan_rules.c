/* Gathers the rules that a scan goes by. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/ascii.h"
#include "core/glob.h"
#include "core/text.h"
#include "workspace/copy_in/scan.h"
#include "workspace/file/beneath.h"
#include "workspace/git/attributes.h"
#include "workspace/path/paths.h"

enum { MAX_IGNORE_FILE = 16 << 20 };

/* Where the rules of a file go. */
typedef struct destination {
  abx__ignores *rules;
  abx__ignore_kind kind;
  const char *folder, *prefix;
} destination;

/* `staged` is NULL, or the repository's name for a .gitignore. Git follows no link at such a name,
 * and takes the file from the index if a sparse checkout has left it out. */
static int add_file(const abx__repository *repository, int at, const char *path, const char *staged,
                    destination to, abx__error *error) {
  abx__buf text = {.max = MAX_IGNORE_FILE};
  int rc = abx__read_rules(at, path, staged ? O_NOFOLLOW : 0, &text, error);
  if (rc == ABX_ENOENT) {
    const abx__index_entry *entry =
        repository && staged ? abx__repository_entry(repository, staged) : NULL;
    rc = entry && entry->git.flags_extended & GIT_INDEX_ENTRY_SKIP_WORKTREE
             ? abx__repository_read_staged(repository, entry, &text, error)
             : 0;
  } else if (rc < 0) {
    abx__fail(error, rc, "cannot read the ignore rules of %s: %s",
              *to.folder ? ABX__SHOWN(to.folder) : "the workspace", error->text);
  }
  unsigned kind = to.kind;
  if (repository && repository->any_case) kind |= ABX__RULES_ANY_CASE;
  if (repository && repository->refused && (!staged || faccessat(at, path, F_OK, 0) != 0))
    kind |= ABX__RULES_HOST_ONLY;
  if (rc == 0 && text.len)
    rc = abx__ignores_add(to.rules, kind, to.folder, to.prefix, text.data, text.len, error);
  abx__buf_free(&text);
  return rc;
}

int abx__scan_ignore_file(abx__scan *scan, const abx__repository *repository, int folder_fd,
                          const char *folder, abx__error *error) {
  char name[2 * PATH_MAX + 16];
  const char *within = folder + (repository ? strlen(repository->path) : 0);
  snprintf(name, sizeof name, "%s%s%s.gitignore", repository ? repository->prefix : "",
           within + (*within == '/'), *within ? "/" : "");
  return add_file(repository, folder_fd, ".gitignore", name,
                  (destination){&scan->rules, ABX__RULES_IGNORE, folder, ""}, error);
}

/* Adds the files outside the workspace to `rules`: as the workspace sees them, or with `from_top`
 * as the repository does. */
static int add_outside_files(const abx__repository *repository, abx__ignores *rules, bool from_top,
                             abx__error *error) {
  static const abx__git_place places[] = {ABX__USERS_IGNORES, ABX__INFO_EXCLUDE};
  char path[PATH_MAX], folder[PATH_MAX];
  const char *prefix = repository->prefix;
  destination to = {rules, ABX__RULES_OUTSIDE, repository->path, from_top ? "" : prefix};
  for (size_t i = 0; i < ABX__COUNT(places); i++) {
    ABX__TRY(abx__repository_place(repository, places[i], path, error));
    ABX__TRY(add_file(repository, AT_FDCWD, path, NULL, to, error));
  }
  for (const char *rest = prefix; *rest; rest = strchr(rest, '/') + 1) {
    int len = (int)(rest - prefix);
    ABX__TRY(abx__path(path, error, "%s/%.*s.gitignore", repository->top, len, prefix));
    ABX__TRY(abx__path(folder, error, "%.*s", len - (len > 0), prefix));
    if (from_top)
      to.folder = folder;
    else
      to.prefix = rest;
    ABX__TRY(add_file(repository, AT_FDCWD, path, path + strlen(repository->top) + 1, to, error));
  }
  return 0;
}

int abx__scan_repository_rules(abx__scan *scan, const abx__repository *repository,
                               abx__error *error) {
  ABX__TRY(
      abx__ignores_add(&scan->rules, ABX__RULES_REPOSITORY, repository->path, "", "", 0, error));
  return add_outside_files(repository, &scan->rules, false, error);
}

int abx__scan_rules_from_top(const abx__repository *repository, abx__ignores *rules,
                             abx__error *error) {
  return add_outside_files(repository, rules, true, error);
}

int abx__scan_is_ignored_above(const abx__repository *repository, abx__error *error) {
  char folder[PATH_MAX];
  abx__ignores rules = {0};
  int rc =
      abx__path(folder, error, "%.*s", (int)strlen(repository->prefix) - 1, repository->prefix);
  if (rc == 0) rc = add_outside_files(repository, &rules, true, error);
  if (rc == 0) rc = abx__ignores_judge(&rules, folder, true) == ABX__IGNORED;
  abx__ignores_free(&rules);
  return rc;
}

int abx__scan_ignore_all(abx__scan *scan, abx__error *error) {
  return abx__ignores_add(&scan->rules, ABX__RULES_OUTSIDE, "", "", "*", 1, error);
}

/* Frees `text`. */
static int add_text(abx__ignores *rules, abx__ignore_kind kind, abx__buf *text, abx__error *error) {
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

static int add_list(abx__ignores *rules, abx__ignore_kind kind, abx__strings list,
                    abx__error *error) {
  abx__buf text = {0};
  for (size_t i = 0; i < list.count; i++) {
    const char *pattern = list.items[i];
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

int abx__scan_add_lists(abx__ignores *rules, const abx__workspace_settings *workspace,
                        abx__error *error) {
  ABX__TRY(add_list(rules, ABX__RULES_INCLUDE, workspace->include, error));
  return add_list(rules, ABX__RULES_EXCLUDE, workspace->exclude, error);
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
