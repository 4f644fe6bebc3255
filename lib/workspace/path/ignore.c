/* Parses ignore rules, and matches paths against them. */
#include "workspace/path/ignore.h"

#include <limits.h>
#include <stdlib.h>

#include "core/fs.h"
#include "core/glob.h"
#include "core/text.h"
#include "workspace/path/paths.h"

typedef struct pattern {
  const char *text;
  bool negated, folders_only, anchored;
} pattern;

typedef struct abx__rule_layer {
  struct abx__rule_layer *next; /* the one added before */
  abx__ignore_kind kind;
  bool any_case, host_only;
  const char *folder, *prefix;
  size_t folder_len, count;
  pattern *patterns;
  char text[];
} layer;

static bool matches(const char *glob, const char *path, bool any_case) {
  return abx__glob_match(glob, path, strlen(path), any_case ? ABX__GLOB_ANY_CASE : 0);
}

static size_t bucket_of(const char *folder, size_t len) {
  uint32_t hash = 0;
  for (size_t i = 0; i < len; i++) hash = (hash * 31 + (uint8_t)folder[i]) % ABX__RULE_BUCKETS;
  return hash;
}

static bool is_escaped(const char *line, size_t at) {
  size_t slashes = 0;
  while (slashes < at && line[at - 1 - slashes] == '\\') slashes++;
  return slashes % 2;
}

static bool parse_line(char *line, pattern *out) {
  size_t len = strlen(line);
  if (len && line[len - 1] == '\r') len--;
  while (len && line[len - 1] == ' ' && !is_escaped(line, len - 1)) len--;
  if (len == 0 || line[0] == '#') return false;
  *out = (pattern){.negated = line[0] == '!', .folders_only = line[len - 1] == '/'};
  line[len - out->folders_only] = '\0';
  line += out->negated;
  out->anchored = strchr(line, '/') != NULL;
  out->text = line + (line[0] == '/');
  return out->text[0] != '\0';
}

static bool parse(layer *into, char *text, size_t len) {
  size_t lines = 1;
  for (size_t i = 0; i < len; i++) lines += text[i] == '\n';
  if (!(into->patterns = calloc(lines, sizeof(pattern)))) return false;
  if (into->kind == ABX__RULES_ASKED || into->kind == ABX__RULES_DEPENDENCY) {
    into->patterns[into->count++].text = text;
    return true;
  }
  char *end = text + len;
  text += abx__bom_length(text, len);
  while (text < end) {
    char *line_end = memchr(text, '\n', (size_t)(end - text));
    if (!line_end) line_end = end;
    *line_end = '\0';
    into->count += parse_line(text, &into->patterns[into->count]);
    text = line_end + 1;
  }
  return true;
}

int abx__ignores_add(abx__ignores *rules, unsigned kind, const char *folder, const char *prefix,
                     const void *text, size_t len, abx__error *error) {
  size_t folder_size = strlen(folder) + 1, prefix_size = strlen(prefix) + 1;
  layer *added = calloc(1, sizeof *added + len + 1 + folder_size + prefix_size);
  if (!added) return abx__fail_memory(error);
  if (len) memcpy(added->text, text, len);
  added->kind = kind & ~(unsigned)(ABX__RULES_ANY_CASE | ABX__RULES_HOST_ONLY);
  added->any_case = kind & ABX__RULES_ANY_CASE;
  added->host_only = kind & ABX__RULES_HOST_ONLY;
  added->folder = memcpy(added->text + len + 1, folder, folder_size);
  added->prefix = memcpy(added->text + len + 1 + folder_size, prefix, prefix_size);
  added->folder_len = folder_size - 1;
  layer **list = added->kind <= ABX__RULES_REPOSITORY
                     ? &rules->by_folder[bucket_of(folder, added->folder_len)]
                     : &rules->by_kind[added->kind];
  added->next = *list;
  *list = added;

  if (!added->host_only) {
    abx__buf_u8(&rules->encoded, (uint8_t)kind);
    abx__buf_string(&rules->encoded, folder);
    abx__buf_string(&rules->encoded, prefix);
    abx__buf_blob(&rules->encoded, added->text, len);
  }
  return parse(added, added->text, len) && !rules->encoded.bad ? 0 : abx__fail_memory(error);
}

int abx__ignores_decode(abx__ignores *rules, abx__cur encoded, abx__error *error) {
  while (encoded.left) {
    uint8_t kind = abx__cur_u8(&encoded);
    const char *folder = abx__cur_string(&encoded), *prefix = abx__cur_string(&encoded);
    abx__cur text = abx__cur_blob(&encoded);
    if (encoded.bad || (kind & ~ABX__RULES_ANY_CASE) >= ABX__RULES_KINDS)
      return abx__fail(error, ABX_EPROTO, "the workspace's stored ignore rules are damaged");
    ABX__TRY(abx__ignores_add(rules, kind, folder, prefix, text.at, text.left, error));
  }
  return 0;
}

static void free_layers(layer *list) {
  for (layer *next; list; list = next) {
    next = list->next;
    free(list->patterns);
    free(list);
  }
}

void abx__ignores_free(abx__ignores *rules) {
  for (size_t i = 0; i < ABX__RULE_BUCKETS; i++) free_layers(rules->by_folder[i]);
  for (size_t i = 0; i < ABX__RULES_KINDS; i++) free_layers(rules->by_kind[i]);
  abx__buf_free(&rules->encoded);
  *rules = (abx__ignores){0};
}

/* The last pattern that matches `path`, which lies beneath the layer's folder. */
static const pattern *last_match(const layer *from, const char *path, bool is_folder) {
  const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
  const char *relative = path + from->folder_len + (from->folder_len > 0);
  char joined[2 * PATH_MAX];
  size_t prefix_len = strlen(from->prefix), size = strlen(relative) + 1;
  if (prefix_len && prefix_len + size <= sizeof joined) {
    memcpy(joined, from->prefix, prefix_len + 1);
    memcpy(joined + prefix_len, relative, size);
    relative = joined;
  }
  for (size_t i = from->count; i--;) {
    const pattern *each = &from->patterns[i];
    if ((is_folder || !each->folders_only) &&
        matches(each->text, each->anchored ? relative : name, from->any_case))
      return each;
  }
  return NULL;
}

static bool listed(const layer *list, const char *path, bool is_folder) {
  for (; list; list = list->next) {
    const pattern *match = last_match(list, path, is_folder);
    if (match) return !match->negated;
  }
  return false;
}

static bool ignored(const abx__ignores *rules, const char *path, bool is_folder) {
  for (size_t len = strlen(path); len;) {
    do len--;
    while (len && path[len] != '/');
    for (const layer *each = rules->by_folder[bucket_of(path, len)]; each; each = each->next) {
      if (each->folder_len != len || memcmp(each->folder, path, len) != 0) continue;
      const pattern *match = last_match(each, path, is_folder);
      if (match || each->kind == ABX__RULES_REPOSITORY) return match && !match->negated;
    }
  }
  return false;
}

bool abx__ignores_have_file_beside(const abx__ignores *rules, const char *path) {
  const char *slash = strrchr(path, '/');
  size_t len = slash ? (size_t)(slash - path) : 0;
  for (const layer *each = rules->by_folder[bucket_of(path, len)]; each; each = each->next)
    if (each->kind == ABX__RULES_IGNORE && each->folder_len == len &&
        memcmp(each->folder, path, len) == 0)
      return true;
  return false;
}

abx__standing abx__ignores_step(const abx__ignores *rules, abx__standing parent, const char *path,
                                bool is_folder) {
  if (parent == ABX__ASKED) return parent;
  for (const layer *each = rules->by_kind[ABX__RULES_ASKED]; each; each = each->next)
    if (strcmp(each->text, path) == 0) return ABX__ASKED;
  if (parent == ABX__EXCLUDED || listed(rules->by_kind[ABX__RULES_EXCLUDE], path, is_folder))
    return ABX__EXCLUDED;
  if (parent == ABX__INCLUDED || listed(rules->by_kind[ABX__RULES_INCLUDE], path, is_folder))
    return ABX__INCLUDED;
  return parent == ABX__IGNORED || ignored(rules, path, is_folder) ? ABX__IGNORED : ABX__PLAIN;
}

abx__standing abx__ignores_judge(const abx__ignores *rules, const char *path, bool is_folder) {
  char copy[PATH_MAX];
  size_t len = strlen(path);
  if (len >= sizeof copy) return ABX__EXCLUDED;
  memcpy(copy, path, len + 1);
  abx__standing standing = ABX__PLAIN;
  for (char *slash = copy; (slash = strchr(slash, '/')); *slash++ = '/') {
    *slash = '\0';
    standing = abx__ignores_step(rules, standing, copy, true);
  }
  return abx__ignores_step(rules, standing, path, is_folder);
}

/* Whether `test` holds for the path or for a folder above it. */
static bool holds_on_the_way(const abx__ignores *rules, const char *path, bool is_folder,
                             bool (*test)(const abx__ignores *, const char *, bool)) {
  char head[PATH_MAX];
  for (const char *slash = path; (slash = strchr(slash, '/')); slash++)
    if (abx__path(head, NULL, "%.*s", (int)(slash - path), path) == 0 && test(rules, head, true))
      return true;
  return test(rules, path, is_folder);
}

static bool included(const abx__ignores *rules, const char *path, bool is_folder) {
  return listed(rules->by_kind[ABX__RULES_INCLUDE], path, is_folder);
}

bool abx__ignores_by_git(const abx__ignores *rules, const char *path, bool is_folder) {
  return holds_on_the_way(rules, path, is_folder, ignored);
}

bool abx__ignores_cover_content(const abx__ignores *rules, const char *folder) {
  char any[PATH_MAX];
  return abx__path(any, NULL, "%s/\1", folder) == 0 && abx__ignores_by_git(rules, any, false);
}

int abx__ignores_add_dependency(abx__ignores *rules, const char *path, abx__error *error) {
  return abx__ignores_add(rules, ABX__RULES_DEPENDENCY, "", "", path, strlen(path), error);
}

int abx__ignores_keep_dependencies(abx__ignores *rules, const abx__ignores *old,
                                   abx__error *error) {
  abx__buf paths = {0};
  for (const layer *each = old->by_kind[ABX__RULES_DEPENDENCY]; each; each = each->next)
    abx__buf_add(&paths, (const void *)&(const char *){each->text}, sizeof(const char *));
  int rc = paths.bad ? abx__fail_memory(error) : 0;
  /* In their first order, so that rules which have not changed are encoded alike. */
  for (size_t i = paths.len / sizeof(const char *); rc == 0 && i--;) {
    const char *path = ((const char **)(void *)paths.data)[i];
    if (!abx__ignores_cover_content(rules, path))
      rc = abx__ignores_add(rules, ABX__RULES_IGNORE, path, "", "*", 1, error);
    if (rc == 0) rc = abx__ignores_add_dependency(rules, path, error);
  }
  abx__buf_free(&paths);
  return rc;
}

bool abx__ignores_is_dependency(const abx__ignores *rules, const char *path, bool is_folder) {
  for (const layer *each = rules->by_kind[ABX__RULES_DEPENDENCY]; each; each = each->next)
    if (abx__path_within(path, each->text))
      return abx__ignores_by_git(rules, path, is_folder) &&
             !holds_on_the_way(rules, path, is_folder, included) &&
             !(is_folder && abx__ignores_reach_into(rules, ABX__IGNORED, path));
  return false;
}

/* Only a pattern with a slash counts: "*.json" must not open up node_modules. */
static bool pattern_reaches(const pattern *include, const char *folder) {
  char head[PATH_MAX];
  if (!include->anchored || include->negated || strlen(include->text) >= sizeof head) return false;
  /* Match the folder against as many parts as it has, or those up to a "**". */
  const char *part = include->text, *end = part;
  for (size_t depth = abx__path_depth(folder); depth; depth--, part = end + 1) {
    end = part + strcspn(part, "/");
    if (strncmp(part, "**", 2) == 0) break;
    if (!*end) return false;
  }
  *(char *)mempcpy(head, include->text, (size_t)(end - include->text)) = '\0';
  return matches(head, folder, false);
}

bool abx__ignores_reach_into(const abx__ignores *rules, abx__standing standing,
                             const char *folder) {
  for (const layer *each = rules->by_kind[ABX__RULES_ASKED]; each; each = each->next)
    if (abx__path_beneath(each->text, folder)) return true;
  if (standing == ABX__EXCLUDED) return false;
  for (const layer *each = rules->by_kind[ABX__RULES_INCLUDE]; each; each = each->next)
    for (size_t i = 0; i < each->count; i++)
      if (pattern_reaches(&each->patterns[i], folder)) return true;
  return false;
}

void abx__pattern_past_prefix(const char *text, const char *prefix, bool any_case,
                              void (*each)(void *user, const char *rest), void *user) {
  char head[PATH_MAX], folder[PATH_MAX];
  if (!*prefix) each(user, text);
  if (!*prefix || strlen(text) >= sizeof head || strlen(prefix) >= sizeof folder) return;
  *(char *)mempcpy(folder, prefix, strlen(prefix) - 1) = '\0';
  for (const char *part = text, *end; *part; part = end + (*end == '/')) {
    end = part + strcspn(part, "/");
    *(char *)mempcpy(head, text, (size_t)(end - text)) = '\0';
    if (!matches(head, folder, any_case)) continue;
    /* Two stars that have matched so far may match more. */
    if (end - part > 1 && strspn(part, "*") == (size_t)(end - part))
      each(user, part);
    else if (*end && end[1])
      each(user, end + 1);
  }
}

typedef struct printer {
  const pattern *from;
  abx__buf *out;
} printer;

static void print_pattern(void *user, const char *text) {
  const printer *self = user;
  abx__buf_printf(self->out, "%s%s%s%s\n", self->from->negated ? "!" : "",
                  self->from->anchored ? "/" : "", text, self->from->folders_only ? "/" : "");
}

static void add_outside(const layer *list, const char *folder, abx__buf *out) {
  while (list &&
         (list->kind != ABX__RULES_OUTSIDE || list->host_only || strcmp(list->folder, folder) != 0))
    list = list->next;
  if (!list) return;
  add_outside(list->next, folder, out);
  for (const pattern *each = list->patterns; each < list->patterns + list->count; each++)
    abx__pattern_past_prefix(each->text, each->anchored ? list->prefix : "", list->any_case,
                             print_pattern, &(printer){each, out});
}

void abx__ignores_outside(const abx__ignores *rules, const char *folder, abx__buf *out) {
  add_outside(rules->by_folder[bucket_of(folder, strlen(folder))], folder, out);
}
