/* Finds kernel modules and their dependencies in a module tree. */
#include "kernel/modules.h"

#include <fts.h>
#include <stdlib.h>

#include "core/fs.h"
#include "core/json.h"
#include "core/text.h"
#include "kernel/format.h"
#include "os/sparse.h"

enum { NAME_SIZE = 64, MAX_MODULE = 256 << 20, MAX_DEPTH = 32 };

struct abx__modules {
  /* By name: a path while it is still to be emitted, false meanwhile, and then true. A module that
   * is built in starts as true. */
  json_t *known;
  abx__module_cb emit;
  void *user;
};

/* The kernel treats - and _ in a module's name alike. */
static bool canonical_name(const char *text, size_t len, char name[NAME_SIZE]) {
  if (len == 0 || len >= NAME_SIZE) return false;
  for (size_t i = 0; i < len; i++) {
    if (text[i] <= ' ' || text[i] > '~' || text[i] == '/') return false;
    name[i] = (char)(text[i] == '-' ? '_' : text[i]);
  }
  name[len] = '\0';
  return true;
}

static bool name_of_file(const char *path, char name[NAME_SIZE]) {
  static const char *const endings[] = {".ko", ".ko.xz", ".ko.zst", ".ko.gz"};
  const char *slash = strrchr(path, '/'), *base = slash ? slash + 1 : path;
  for (size_t i = 0; i < ABX__COUNT(endings); i++)
    if (abx__ends_with(base, endings[i]))
      return canonical_name(base, strlen(base) - strlen(endings[i]), name);
  return false;
}

typedef int (*file_cb)(void *user, const FTSENT *entry, abx__error *error);

/* Visits the regular files of a tree. One that is not there has none. */
static int walk(const char *tree, file_cb visit, void *user, abx__error *error) {
  char *roots[] = {(char *)tree, NULL};
  FTS *files = fts_open(roots, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
  if (!files) return abx__fail_errno(error, "cannot read %s", ABX__SHOWN(tree));
  int rc = 0;
  for (FTSENT *entry; rc == 0 && (entry = fts_read(files));) {
    bool headers = entry->fts_level == 1 && strcmp(entry->fts_name, "build") == 0;
    if (entry->fts_info == FTS_D && headers) fts_set(files, entry, FTS_SKIP);
    if (entry->fts_info == FTS_F && entry->fts_level > 0) rc = visit(user, entry, error);
  }
  fts_close(files);
  return rc;
}

static int index_file(void *user, const FTSENT *entry, abx__error *error) {
  char name[NAME_SIZE];
  if (!name_of_file(entry->fts_name, name)) return 0;
  int rc = json_object_set_new(user, name, abx__json_text(entry->fts_path));
  return rc < 0 ? abx__fail_memory(error) : 0;
}

static int index_built_in(json_t *known, const char *tree, abx__error *error) {
  char path[PATH_MAX], name[NAME_SIZE], *rest = NULL;
  ABX__TRY(abx__path(path, error, "%s/modules.builtin", tree));
  abx__buf list = {.max = MAX_MODULE};
  int rc = abx__read_file(path, &list, error);
  char *line = rc == 0 && list.len ? strtok_r((char *)list.data, "\r\n", &rest) : NULL;
  for (; line && rc == 0; line = strtok_r(NULL, "\r\n", &rest))
    if (name_of_file(line, name) && json_object_set_new(known, name, json_true()) < 0)
      rc = abx__fail_memory(error);
  abx__buf_free(&list);
  return rc == ABX_ENOENT ? 0 : rc;
}

int abx__modules_open(const char *tree, abx__module_cb emit, void *user, abx__modules **out,
                      abx__error *error) {
  abx__modules *modules = malloc(sizeof *modules);
  if (!modules) return abx__fail_memory(error);
  *modules = (abx__modules){.known = json_object(), .emit = emit, .user = user};
  int rc = modules->known ? walk(tree, index_file, modules->known, error) : abx__fail_memory(error);
  if (rc == 0) rc = index_built_in(modules->known, tree, error);
  if (rc < 0) {
    abx__modules_free(modules);
    return rc;
  }
  *out = modules;
  return 0;
}

bool abx__modules_empty(const abx__modules *modules) { return !json_object_size(modules->known); }

bool abx__modules_have(const abx__modules *modules, const char *name) {
  return json_object_get(modules->known, name) != NULL;
}

static int read_module(const char *path, abx__buf *out, abx__error *error) {
  if (abx__ends_with(path, ".ko")) return abx__read_file(path, out, error);
  abx__buf packed = {.max = MAX_MODULE};
  int rc = abx__read_file(path, &packed, error);
  if (rc == 0 &&
      (rc = abx__kernel_decompress(abx__cur_of(packed.data, packed.len), out, error)) < 0)
    abx__fail(error, rc, "cannot read the module %s: %s", ABX__SHOWN(path), error->text);
  abx__buf_free(&packed);
  return rc;
}

static int require(abx__modules *modules, const char *name, int depth, abx__error *error);

static int require_each(abx__modules *modules, const char *names, int depth, abx__error *error) {
  while (*names) {
    char name[NAME_SIZE];
    size_t len = strcspn(names, ",");
    if (canonical_name(names, len, name)) ABX__TRY(require(modules, name, depth, error));
    names += len + (names[len] == ',');
  }
  return 0;
}

static int require(abx__modules *modules, const char *name, int depth, abx__error *error) {
  json_t *state = json_object_get(modules->known, name);
  if (json_is_true(state)) return 0;
  if (!state) return abx__fail(error, ABX_ENOENT, "it has no %s driver", name);
  if (json_is_false(state) || depth > MAX_DEPTH)
    return abx__fail(error, ABX_EPROTO, "its module %s depends on itself", name);

  abx__buf content = {.max = MAX_MODULE};
  int rc = read_module(json_string_value(state), &content, error);
  abx__cur module = abx__cur_of(content.data, content.len);
  json_object_set_new(modules->known, name, json_false());
  const char *needs = abx__module_info(module, "depends");
  if (rc == 0 && !needs) rc = abx__fail(error, ABX_EPROTO, "its module %s is damaged", name);
  if (rc == 0) rc = require_each(modules, needs, depth + 1, error);
  if (rc == 0) rc = modules->emit(modules->user, name, module, error);
  if (rc == 0) json_object_set_new(modules->known, name, json_true());
  abx__buf_free(&content);
  return rc;
}

int abx__modules_require(abx__modules *modules, const char *name, abx__error *error) {
  return require(modules, name, 0, error);
}

void abx__modules_free(abx__modules *modules) {
  if (modules) json_decref(modules->known);
  free(modules);
}

typedef struct copying {
  const char *from, *to;
} copying;

static int copy_file(void *user, const FTSENT *entry, abx__error *error) {
  const copying *copy = user;
  char name[NAME_SIZE], path[PATH_MAX];
  if (!name_of_file(entry->fts_name, name) && !abx__starts_with(entry->fts_name, "modules."))
    return 0;
  ABX__TRY(abx__path(path, error, "%s/%s", copy->to, entry->fts_path + strlen(copy->from)));
  char *slash = strrchr(path, '/');
  *slash = '\0';
  ABX__TRY(abx__make_folders(path, 0700, error));
  *slash = '/';
  return abx__copy_sparse(entry->fts_path, path, error);
}

int abx__modules_copy(const char *from, const char *to, abx__error *error) {
  return walk(from, copy_file, &(copying){from, to}, error);
}
