/* Implements what every kind of build context shares: paths, links, wildcards and digests. */
#include "build/context/context.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/glob.h"
#include "core/text.h"

enum { MAX_LINKS = 40, MAX_DEPTH = 256, MAX_ACCOUNTS_FILE = 4 << 20 };
/* Links can make the paths that a wildcard visits grow without end. Each costs its length too. */
enum { VISIT_COST = 64, MAX_GLOB_COST = 64 << 20 };

int abx__context_join(char out[PATH_MAX], const char *base, const char *path, abx__error *error) {
  char whole[PATH_MAX], *rest = whole;
  ABX__TRY(abx__path(whole, error, "/%s/%s", path[0] == '/' ? "" : base, path));
  size_t len = 0;
  for (const char *name; (name = strsep(&rest, "/"));) {
    if (strcmp(name, "..") == 0) {
      while (len && out[--len] != '/') continue;
    } else if (*name && strcmp(name, ".") != 0) {
      out[len++] = '/';
      len = (size_t)(stpcpy(out + len, name) - out);
    }
  }
  if (!len) out[len++] = '/';
  out[len] = 0;
  return 0;
}

int abx__context_resolve(abx__context *self, const char *path, char out[PATH_MAX],
                         abx__context_file *file, abx__error *error) {
  char todo[PATH_MAX], next[PATH_MAX], target[PATH_MAX], *rest = todo;
  ABX__TRY(abx__path(todo, error, "./%s", path));
  memcpy(out, "/", 2);
  int links = 0;
  for (const char *name; (name = strsep(&rest, "/"));) {
    ABX__TRY(abx__context_join(next, out, name, error));
    int rc = self ? self->look(self, next, 0, file, target, error) : ABX_ENOENT;
    if (rc == ABX_ENOENT) *file = (abx__context_file){.mode = next[1] ? 0 : S_IFDIR | 0755};
    if (rc < 0 && rc != ABX_ENOENT) return rc;
    if (!S_ISLNK(file->mode)) {
      memcpy(out, next, strlen(next) + 1);
      continue;
    }
    if (++links > MAX_LINKS)
      return abx__fail(error, ABX_EINVAL, "the link %s leads in a circle", ABX__SHOWN(next));
    ABX__TRY(abx__path(next, error, "%s/%s", target, rest ? rest : ""));
    rest = memcpy(todo, next, strlen(next) + 1);
    if (target[0] == '/') memcpy(out, "/", 2);
  }
  return 0;
}

static int by_name(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static int visit_child(abx__context *self, const char *folder, const char *name, uint64_t hint,
                       abx__context_visit visit, void *user, abx__error *error) {
  char path[PATH_MAX], target[PATH_MAX] = "";
  abx__context_file file;
  if (abx__job_cancelled(self->job)) return abx__fail(error, ABX_ECANCELED, "cancelled");
  ABX__TRY(abx__context_join(path, folder, name, error));
  int rc = self->look(self, path, hint, &file, target, error);
  return rc == ABX_ENOENT ? 0 : rc < 0 ? rc : visit(user, path, &file, target, error);
}

int abx__context_each(abx__context *self, const char *path, const abx__context_file *folder,
                      abx__context_visit visit, void *user, abx__error *error) {
  size_t depth = 0, count = 0;
  for (const char *at = path; *at; at++) depth += *at == '/';
  if (depth > MAX_DEPTH)
    return abx__fail(error, ABX_ELIMIT, "%s is over %d folders deep", ABX__SHOWN(path), MAX_DEPTH);
  json_t *names = json_object(), *hint;
  int rc = names ? self->list(self, path, folder, names, error) : abx__fail_memory(error);
  const char **sorted = calloc(json_object_size(names) + 1, sizeof *sorted), *name;
  if (sorted) {
    json_object_foreach(names, name, hint) sorted[count++] = name;
    qsort(sorted, count, sizeof *sorted, by_name);
  } else {
    rc = abx__fail_memory(error);
  }
  for (size_t i = 0; rc == 0 && i < count; i++)
    rc = visit_child(self, path, sorted[i], (uint64_t)abx__json_int(names, sorted[i], 0), visit,
                     user, error);
  free(sorted);
  json_decref(names);
  return rc;
}

static bool passes_over(abx__context *self, const char *path, const abx__context_file *file) {
  if (file->is_credential && !json_object_get(self->passed_over, path))
    json_object_set_new_nocheck(self->passed_over, path, json_false());
  return file->is_credential || file->is_git_state;
}

void abx__context_tell_passed_over(abx__context *self) {
  const char *path, *first = NULL;
  json_t *was_told;
  size_t count = 0;
  char more[48] = "";
  json_object_foreach(self->passed_over, path, was_told) {
    if (json_is_true(was_told)) continue;
    if (!count++) first = path;
    json_object_iter_set(self->passed_over, json_object_key_to_iter(path), json_true());
  }
  if (count > 1) snprintf(more, sizeof more, " and %zu more", count - 1);
  if (first)
    abx__job_notice(self->job, "credentials",
                    "left out of the image as credentials: %s%s. To copy one, name it in a COPY "
                    "or in workspace.include",
                    ABX__SHOWN(first + 1), more);
}

typedef struct globbing {
  abx__context *context;
  const char *folder, *name, *rest; /* of the pattern; `name` has the wildcards */
  json_t *paths;
  bool deep;
  size_t *cost;
  int depth;
} globbing;

static int glob_beneath(globbing self, abx__error *error);

static int glob_child(void *user, const char *path, const abx__context_file *file,
                      const char *target, abx__error *error) {
  (void)file, (void)target;
  globbing next = *(globbing *)user;
  char folder[PATH_MAX];
  const char *name = strrchr(path, '/') + 1;
  if (!abx__glob_match(next.name, name, strlen(name), ABX__GLOB_DOCKER) &&
      strcmp(next.name, name) != 0)
    return 0;
  ABX__TRY(abx__context_join(folder, next.folder, name, error));
  next.folder = folder;
  return glob_beneath(next, error);
}

/* Two stars follow no link, which might lead in a circle. */
static int glob_deeper(void *user, const char *path, const abx__context_file *file,
                       const char *target, abx__error *error) {
  return S_ISDIR(file->mode) ? glob_child(user, path, file, target, error) : 0;
}

static int glob_beneath(globbing self, abx__error *error) {
  char real[PATH_MAX], name[NAME_MAX + 1];
  abx__context_file file;
  if ((*self.cost += VISIT_COST + strlen(self.folder)) > MAX_GLOB_COST)
    return abx__fail(error, ABX_ELIMIT,
                     "a wildcard leads to too many paths; name a folder instead");
  if (self.depth++ > MAX_DEPTH)
    return abx__fail(error, ABX_ELIMIT, "%s is over %d folders deep", ABX__SHOWN(self.folder),
                     MAX_DEPTH);
  ABX__TRY(abx__context_resolve(self.context, self.folder, real, &file, error));
  if (!file.mode || (*self.rest && !S_ISDIR(file.mode))) return 0;
  if (passes_over(self.context, real, &file)) return 0;
  if (!*self.rest)
    return json_array_append_new(self.paths, abx__json_text(self.folder)) ? abx__fail_memory(error)
                                                                          : 0;
  if (self.deep && abx__starts_with(self.rest, "/**/")) {
    while (abx__starts_with(self.rest, "/**/**/")) self.rest += strlen("/**");
    self.name = "*";
    ABX__TRY(abx__context_each(self.context, real, &file, glob_deeper, &self, error));
    self.rest += strlen("/**");
  }
  size_t len = strcspn(++self.rest, "/");
  snprintf(name, sizeof name, "%.*s", (int)len, self.rest);
  self.name = name;
  self.rest += len;
  return abx__context_each(self.context, real, &file, glob_child, &self, error);
}

int abx__context_glob(abx__context *self, const char *pattern, bool deep, json_t *paths,
                      abx__error *error) {
  char clean[PATH_MAX], real[PATH_MAX];
  abx__context_file file;
  ABX__TRY(abx__context_join(clean, "/", pattern, error));
  if (strpbrk(clean, "*?["))
    return glob_beneath((globbing){self, "/", NULL, clean, paths, deep, &(size_t){0}}, error);
  ABX__TRY(abx__context_resolve(self, clean, real, &file, error));
  if (!file.mode)
    return abx__fail(error, ABX_ENOENT, "'%s' is not in %s", ABX__SHOWN(pattern), self->what);
  return json_array_append_new(paths, abx__json_text(clean)) ? abx__fail_memory(error) : 0;
}

int abx__sources_at(const abx__sources *all, size_t index, abx__source *out, abx__error *error) {
  out->all = all;
  out->path = json_string_value(json_array_get(all->paths, index));
  out->kept = json_string_value(json_array_get(all->kept, index));
  out->name = all->name ? all->name : strrchr(out->path, '/') + 1;
  return abx__context_resolve(all->from, out->path, out->real, &out->file, error);
}

static bool matches_exclude(const abx__source *self, const char *path,
                            const abx__context_file *file) {
  const json_t *patterns = self->all->excluded;
  const char *top = self->kept ? self->kept : S_ISDIR(self->file.mode) ? "" : self->name;
  const char *beneath = path + strlen(self->real);
  char seen[PATH_MAX];
  if (!json_array_size(patterns) ||
      abx__context_join(seen, top, beneath + (*beneath == '/'), NULL) < 0 || !seen[1])
    return false;
  return abx__dockerignore_hides(patterns, seen + 1) &&
         !(S_ISDIR(file->mode) && abx__dockerignore_may_except(patterns, seen + 1));
}

bool abx__source_excludes(const abx__source *self, const char *path,
                          const abx__context_file *file) {
  return matches_exclude(self, path, file) ||
         (strcmp(path, self->real) != 0 && passes_over(self->all->from, path, file));
}

typedef struct digesting {
  abx__context *context;
  abx__source source;
  abx__hash hash;
  uint64_t size;
} digesting;

static int digest_content(void *user, const void *data, size_t len, abx__error *error) {
  digesting *self = user;
  abx__hash_add(&self->hash, data, len);
  abx__job_progress(self->context->job, "reading the context", self->size += len, 0, "bytes");
  return abx__job_cancelled(self->context->job) ? abx__fail(error, ABX_ECANCELED, "cancelled") : 0;
}

static int digest_file(void *user, const char *path, const abx__context_file *file,
                       const char *target, abx__error *error) {
  digesting *self = user;
  if (abx__source_excludes(&self->source, path, file)) return 0;
  uint64_t numbers[] = {file->mode, S_ISREG(file->mode) ? file->size : 0};
  abx__hash_add(&self->hash, path, strlen(path) + 1);
  abx__hash_add(&self->hash, target, strlen(target) + 1);
  abx__hash_add(&self->hash, numbers, sizeof numbers);
  if (S_ISDIR(file->mode))
    return abx__context_each(self->context, path, file, digest_file, self, error);
  if (!S_ISREG(file->mode)) return 0;
  return self->context->read(self->context, path, file, digest_content, self, error);
}

int abx__sources_digest(const abx__sources *all, char out[ABX__HASH_HEX_SIZE], abx__error *error) {
  digesting state = {.context = all->from};
  abx__source *source = &state.source;
  uint8_t bytes[ABX__HASH_SIZE];
  abx__hash_start(&state.hash);
  for (size_t i = 0; i < json_array_size(all->paths); i++) {
    ABX__TRY(abx__sources_at(all, i, source, error));
    ABX__TRY(digest_file(&state, source->real, &source->file, source->path, error));
  }
  abx__hash_finish(&state.hash, bytes);
  abx__hex(out, bytes, sizeof bytes);
  return 0;
}

static int collect(void *user, const void *data, size_t len, abx__error *error) {
  abx__buf *text = user;
  abx__buf_add(text, data, len);
  return text->bad ? abx__fail(error, ABX_ELIMIT, "the image's list of accounts is too long") : 0;
}

static bool parse_id(const char *text, uint32_t *id) {
  size_t len = text ? strlen(text) : 0;
  if (!len || len > 10 || strspn(text, "0123456789") != len) return false;
  unsigned long long number = strtoull(text, NULL, 10);
  *id = (uint32_t)number;
  return number < UINT32_MAX;
}

/* Sets `id`, and `group` if the line has one. */
static int find_account(abx__context *image, const char *path, const char *name, uint32_t *id,
                        uint32_t *group, abx__error *error) {
  char real[PATH_MAX];
  abx__context_file file;
  abx__buf text = {.max = MAX_ACCOUNTS_FILE};
  bool found = false;
  ABX__TRY(abx__context_resolve(image, path, real, &file, error));
  int rc = S_ISREG(file.mode) ? image->read(image, real, &file, collect, &text, error) : 0;
  for (char *rest = (char *)text.data, *line; !found && (line = strsep(&rest, "\n"));) {
    const char *fields[4];
    for (size_t i = 0; i < ABX__COUNT(fields); i++) fields[i] = strsep(&line, ":");
    found = strcmp(fields[0], name) == 0 && parse_id(fields[2], id);
    if (found && group) parse_id(fields[3], group);
  }
  abx__buf_free(&text);
  if (rc < 0 || found || strcmp(name, "root") == 0) return rc;
  return abx__fail(error, ABX_ENOENT, "'%s' is not in the image's %s", ABX__SHOWN(name), path);
}

int abx__context_owner(abx__context *image, const char *owner, uint32_t *uid, uint32_t *gid,
                       abx__error *error) {
  char text[PATH_MAX], *group = text;
  ABX__TRY(abx__path(text, error, "%s", owner));
  *uid = *gid = 0;
  if (parse_id(strsep(&group, ":"), uid))
    *gid = *uid;
  else
    ABX__TRY(find_account(image, "/etc/passwd", text, uid, gid, error));
  if (!group || !*group || parse_id(group, gid)) return 0;
  *gid = 0;
  return find_account(image, "/etc/group", group, gid, NULL, error);
}
