/* Flags risky changes to ignore files. `refresh` and sync go by the host's ignore files as they are
 * now. So a box that could loosen one would be sent the files that it hid, and `git add` on the
 * host would take them too.
 *
 * A file can only come out of hiding if a pattern was dropped or moved, or a "!" pattern was added
 * or moved. Those patterns are gathered, and tried on what the host has. */
#include <fcntl.h>
#include <stdio.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/text.h"
#include "workspace/file/beneath.h"
#include "workspace/path/ignore.h"
#include "workspace/risks/risks.h"

enum { MAX_IGNORE_SIZE = 64 << 10 };

static const char unchecked[] = "it may stop ignoring files of yours";

/* Every line comes out between two line breaks. */
static int load_lines(const abx__content *content, abx__buf *out, abx__error *error) {
  abx__buf_u8(out, '\n');
  if (content->mode != ABX__MODE_LINK) /* a link is not followed, so it has no rules */
    ABX__TRY(abx__content_head(content, MAX_IGNORE_SIZE, out, error));
  abx__buf_u8(out, '\n');
  if (out->bad) return abx__fail_memory(error);
  memset(out->data + 1, '\n', abx__bom_length(out->data + 1, out->len - 1));
  return 0;
}

static void add_negations(const uint8_t *from, const uint8_t *to, abx__buf *out) {
  for (const uint8_t *end; from < to; from = end) {
    end = memchr(from + 1, '\n', (size_t)(to - from));
    /* The backslash keeps a leading "!" or "#" from being read as syntax. */
    if (from[1] == '!' && (from[2] == '!' || from[2] == '#')) abx__buf_u8(out, '\\');
    if (from[1] == '!') abx__buf_add(out, from + 2, (size_t)(end - from) - 1);
  }
}

static void gather_loosened(const abx__buf *old, const abx__buf *new, abx__buf *out) {
  const uint8_t *at = new->data, *new_last = new->data + new->len - 1;
  const uint8_t *old_last = old->data + old->len - 1;
  for (const uint8_t *line = old->data, *end; line < old_last; line = end) {
    end = memchr(line + 1, '\n', (size_t)(old_last - line));
    size_t len = (size_t)(end - line) + 1;
    if (len == 2 || line[1] == '#') continue;
    const uint8_t *kept = memmem(at, (size_t)(new_last - at) + 1, line, len);
    if (kept) {
      add_negations(at, kept, out);
      at = kept + len - 1;
    } else if (line[1] != '!') {
      abx__buf_add(out, line + 1, len - 1);
    }
  }
  add_negations(at, new_last, out);
}

typedef struct hunt {
  abx__ignores patterns;
  char path[PATH_MAX]; /* from the ignore file's folder; it ends as the name that matched */
} hunt;

static int find_match(void *user, int folder, const char *name) {
  hunt *self = user;
  struct stat status;
  size_t len = strlen(self->path);
  if (!strcmp(name, ".git") || !strcmp(name, ".gitignore") ||
      len + strlen(name) + 2 > sizeof self->path ||
      fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
    return 0;
  snprintf(self->path + len, sizeof self->path - len, "%s%s", len ? "/" : "", name);
  bool is_folder = S_ISDIR(status.st_mode);
  if (abx__ignores_step(&self->patterns, ABX__PLAIN, self->path, is_folder) == ABX__IGNORED)
    return 1;
  int inner = is_folder ? abx__open_folder(folder, name, strlen(name)) : -1;
  bool found = inner >= 0 && abx__each_name(inner, find_match, self) > 0;
  abx__close(&inner);
  if (!found) self->path[len] = 0;
  return found;
}

static int try_on_host(int root, const char *path, const abx__buf *patterns, abx__file *file,
                       abx__error *error) {
  hunt self = {0};
  int folder = abx__open_folder(root, path, abx__parent_len(path));
  if (folder < 0) return 0;
  /* Tries both values of core.ignoreCase, since neither matches all that the other does. */
  static const unsigned kinds[] = {ABX__RULES_IGNORE, ABX__RULES_IGNORE | ABX__RULES_ANY_CASE};
  int rc = 0;
  for (size_t i = 0; rc == 0 && i < ABX__COUNT(kinds); i++)
    rc = abx__ignores_add(&self.patterns, kinds[i], "", "", patterns->data, patterns->len, error);
  if (rc == 0 && abx__each_name(folder, find_match, &self) > 0) {
    char reason[400];
    snprintf(reason, sizeof reason, "it may stop ignoring your %s, which could then go into a box",
             ABX__SHOWN(self.path));
    rc = abx__file_add_risk(file, reason, error);
  }
  abx__ignores_free(&self.patterns);
  abx__close(&folder);
  return rc;
}

/* A sparse checkout leaves a .gitignore in the index alone, where it counts until a file takes its
 * place. */
static bool replaces_staged_rules(const abx__risk_rules *rules, int root, const char *path) {
  if (!rules->ignores || !abx__ignores_have_file_beside(rules->ignores, path)) return false;
  int folder = abx__open_folder(root, path, abx__parent_len(path));
  bool replaces = folder < 0 ? rules->unreviewed : faccessat(folder, ".gitignore", F_OK, 0) != 0;
  abx__close(&folder);
  return replaces;
}

static int compare(const abx__risk_rules *rules, int root, const char *path,
                   const abx__content *before, const abx__content *after, abx__file *file,
                   abx__error *error) {
  if (strcasecmp(abx__last_name(path), ".gitignore") != 0) return 0;
  if (before->size > MAX_IGNORE_SIZE || after->size > MAX_IGNORE_SIZE ||
      (!before->mode && replaces_staged_rules(rules, root, path)))
    return abx__file_add_risk(file, unchecked, error);
  abx__buf old = {0}, new = {0}, loosened = {0};
  int rc = load_lines(before, &old, error);
  if (rc == 0) rc = load_lines(after, &new, error);
  if (rc == 0) gather_loosened(&old, &new, &loosened);
  if (rc == 0 && loosened.bad) rc = abx__fail_memory(error);
  if (rc == 0 && loosened.len) rc = try_on_host(root, path, &loosened, file, error);
  /* When nobody reviews the export, files that the user makes later count too. */
  if (rc == 0 && loosened.len && rules->unreviewed) rc = abx__file_add_risk(file, unchecked, error);
  abx__buf_free(&old);
  abx__buf_free(&new);
  abx__buf_free(&loosened);
  return rc;
}

/* The host's file may have patterns that the box never saw. */
static int compare_host(const abx__risk_rules *rules, int root, const char *path,
                        const abx__content *after, abx__file *file, abx__error *error) {
  abx__opened host = {0};
  int rc = abx__open_content(root, path, &host, NULL) < 0
               ? 0
               : compare(rules, root, path, &host.content, after, file, error);
  abx__opened_close(&host);
  return rc;
}

int abx__ignore_risks(const abx__risk_rules *rules, int root, abx__file *file, abx__error *error) {
  static const abx__content absent = {0};
  if (file->overwrite) ABX__TRY(compare_host(rules, root, file->path, &file->after, file, error));
  if (file->old_path) ABX__TRY(compare_host(rules, root, file->old_path, &absent, file, error));
  if (!file->old_path)
    return compare(rules, root, file->path, &file->before, &file->after, file, error);
  ABX__TRY(compare(rules, root, file->old_path, &file->before, &absent, file, error));
  return compare(rules, root, file->path, &absent, &file->after, file, error);
}
