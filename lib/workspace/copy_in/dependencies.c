/* Picks the dependency folders from what a scan has entered or passed over. */
#include "workspace/copy_in/dependencies.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "workspace/copy_in/git_copy.h"
#include "workspace/credentials/credentials.h"
#include "workspace/file/beneath.h"
#include "workspace/path/paths.h"

static const char usual_names[] =
    "node_modules\nbower_components\njspm_packages\n**/.yarn/cache\n**/.yarn/unplugged\n"
    ".venv\nvenv\n__pypackages__\n*.egg-info\n.eggs\n.tox\n.nox\n.pixi\n"
    "vendor\ndeps\nPods\nvcpkg_installed\nlua_modules\n_opam\n**/renv/library\n";
/* What an editable install of a Python package builds among its sources. */
static const char usual_files[] =
    "_version.py\n__version__.py\nversion.py\n*.cpython-*.so\n"
    "*.abi3.so\n*.pypy*.so\n";
/* These say which versions were installed, and where. Libraries often ignore them. */
static const char usual_records[] =
    "Cargo.lock\npackage-lock.json\nyarn.lock\npnpm-lock.yaml\nbun.lock\nuv.lock\npoetry.lock\n"
    "pdm.lock\nGemfile.lock\ncomposer.lock\npubspec.lock\ngo.work\ngo.work.sum\n.pnp.*\n"
    ".python-version\n.node-version\n.nvmrc\n.ruby-version\n.tool-versions\n";
/* A virtual environment and a conda environment may have any name. */
static const char *const marks[] = {"pyvenv.cfg", "conda-meta"};
/* A build folder holds the project's configuration, and what that has downloaded. */
static const char *const build_marks[] = {"CMakeCache.txt", "meson-private"};
static const char *const above_builds[] = {"build", "builds", "_build", "out"};

enum { MAX_RECORD = 16 * 1024 * 1024 };

typedef struct finder {
  abx__scan *scan;
  abx__ignores usual, files, records, own; /* as `include` patterns */
  json_t *found, *whole; /* the list; its entered folders, true if they have sources */
  abx__error *error;
} finder;

static bool has_entry(const finder *self, const char *folder, const char *name) {
  char path[PATH_MAX];
  return abx__path(path, NULL, "%s/%s", folder, name) == 0 &&
         faccessat(self->scan->root_fd, path, F_OK, 0) == 0;
}

static bool is_listed(const abx__ignores *patterns, const char *path, bool is_folder) {
  return abx__ignores_step(patterns, ABX__PLAIN, path, is_folder) == ABX__INCLUDED;
}

static bool is_marked(const finder *self, const char *path) {
  for (size_t i = 0; i < ABX__COUNT(marks); i++)
    if (has_entry(self, path, marks[i])) return true;
  return false;
}

static bool is_named(const finder *self, const char *path) {
  return is_listed(&self->usual, path, true) || is_listed(&self->own, path, true);
}

bool abx__is_build_folder(int within_fd, const char *folder) {
  char path[PATH_MAX];
  for (size_t i = 0; i < ABX__COUNT(build_marks); i++)
    if (abx__path(path, NULL, "%s/%s", folder, build_marks[i]) == 0 &&
        faccessat(within_fd, path, F_OK, 0) == 0)
      return true;
  return false;
}

/* CMake refuses one that has moved, so the project must be at its own path. */
static bool is_build_folder(const finder *self, const char *path) {
  return self->scan->settings->also_at.items && abx__is_build_folder(self->scan->root_fd, path);
}

static bool is_among(const char *name, const char *const *names, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (strcmp(name, names[i]) == 0) return true;
  return false;
}

/* A lock file may name a private registry by an address with a password in it. */
static bool admits_record(const finder *self, const char *path) {
  abx__buf text = {0};
  bool is_clean = abx__read_searchable(self->scan->root_fd, path, MAX_RECORD, &text) && !text.bad &&
                  text.len < MAX_RECORD &&
                  !(text.len && abx__git_holds_login((char *)text.data, text.len));
  abx__buf_free(&text);
  if (!is_clean) abx__mention(&self->scan->mentions[ABX__LEFT_OUT], path);
  return is_clean;
}

/* What the box writes there is like any other ignored file, so it can be exported by name. */
static int lend(finder *self, const char *path) {
  return json_array_append_new(self->found, abx__json_text(path)) < 0
             ? abx__fail_memory(self->error)
             : 0;
}

static int add(finder *self, const char *path) {
  ABX__TRY(lend(self, path));
  return abx__is_above(path) ? 0
                             : abx__ignores_add_dependency(&self->scan->rules, path, self->error);
}

static const json_t *whole_folder_of(const finder *self, const char *path) {
  const json_t *found = NULL;
  for (const char *slash = path; !found && (slash = strchr(slash, '/')); slash++)
    found = json_object_getn(self->whole, path, (size_t)(slash - path));
  return found;
}

static bool is_mark(const char *name) {
  return is_among(name, marks, ABX__COUNT(marks)) ||
         is_among(name, build_marks, ABX__COUNT(build_marks));
}

/* A mark that git tracks came from someone else, who must not choose which ignored files go in. */
static bool holds_tracked_mark(const abx__scan *scan, size_t index) {
  const char *folder = scan->items[index].path;
  for (const abx__scanned *item = &scan->items[index];
       item < scan->items + scan->count && abx__path_within(item->path, folder); item++)
    if (item->parent == index && is_mark(abx__last_name(item->path))) return true;
  return false;
}

/* A folder that git does not ignore, or a repository, is the project's own. */
static bool holds_own_folder(const abx__scan *scan, size_t index) {
  const char *folder = scan->items[index].path;
  for (const abx__scanned *item = &scan->items[index];
       item < scan->items + scan->count && abx__path_within(item->path, folder); item++)
    if (item->repository || (item->path != folder && S_ISDIR(item->status.st_mode) &&
                             abx__ignores_judge(&scan->rules, item->path, true) == ABX__PLAIN))
      return true;
  return false;
}

/* A file such as .gitkeep only holds the folder's place. */
static bool holds_sources(const abx__scan *scan, size_t index) {
  const char *folder = scan->items[index].path;
  for (const abx__scanned *item = &scan->items[index];
       item < scan->items + scan->count && abx__path_within(item->path, folder); item++)
    if (S_ISREG(item->status.st_mode) && *abx__last_name(item->path) != '.') return true;
  return false;
}

/* The scan enters a folder whose content is ignored, or in which git tracks a file. */
static int consider_entered(finder *self, size_t index) {
  const char *path = self->scan->items[index].path;
  bool is_build = is_build_folder(self, path);
  if (!(is_named(self, path) ||
        ((is_build || is_marked(self, path)) && !holds_tracked_mark(self->scan, index))) ||
      whole_folder_of(self, path) ||
      abx__ignores_judge(&self->scan->rules, path, true) == ABX__INCLUDED ||
      !abx__ignores_cover_content(&self->scan->rules, path) || holds_own_folder(self->scan, index))
    return 0;
  /* A new file beside tracked ones may be work, so only what is installed there is kept back. */
  bool is_mixed = !is_build && holds_sources(self->scan, index);
  if (json_object_set_nocheck(self->whole, path, json_boolean(is_mixed)) < 0)
    return abx__fail_memory(self->error);
  return is_build || is_mixed ? lend(self, path) : add(self, path);
}

static int each_folder(finder *self, const char *folder,
                       int (*visit)(finder *self, const char *path, const abx__ignores *rules),
                       const abx__ignores *rules) {
  char path[PATH_MAX];
  struct stat status;
  int rc = 0,
      fd = openat(self->scan->root_fd, folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  DIR *listing = fd < 0 ? NULL : fdopendir(fd);
  for (const struct dirent *entry; rc == 0 && listing && (entry = readdir(listing));)
    if (abx__is_plain_path(entry->d_name) && !abx__has_git_part(entry->d_name) &&
        fstatat(fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode) &&
        abx__path(path, NULL, "%s/%s", folder, entry->d_name) == 0)
      rc = visit(self, path, rules);
  if (listing)
    closedir(listing);
  else
    abx__close(&fd);
  return rc;
}

static bool may_hold_named(const finder *self, const char *path) {
  const char *name = abx__last_name(path);
  return abx__ignores_reach_into(&self->own, ABX__IGNORED, path) || strcmp(name, ".yarn") == 0 ||
         is_among(name, above_builds, ABX__COUNT(above_builds));
}

static int consider_ignored(finder *self, const char *path, const abx__ignores *rules) {
  if (abx__ignores_judge(rules, path, true) != ABX__IGNORED) return 0;
  if (is_named(self, path) || is_marked(self, path)) return add(self, path);
  if (is_build_folder(self, path)) return lend(self, path);
  return may_hold_named(self, path) ? each_folder(self, path, consider_ignored, rules) : 0;
}

/* What is ignored directly in a named folder counts too, as vendor/bundle does. */
static int consider_passed(finder *self, const char *path, uint32_t mode) {
  char parent[PATH_MAX];
  const json_t *whole = whole_folder_of(self, path);
  if (json_is_true(whole))
    return abx__ignores_add_dependency(&self->scan->rules, path, self->error);
  if (whole) return 0;
  if (S_ISLNK(mode)) return is_named(self, path) ? add(self, path) : 0;
  if (S_ISREG(mode) && is_listed(&self->records, path, false))
    return admits_record(self, path) ? lend(self, path) : 0;
  if (S_ISREG(mode))
    return is_listed(&self->files, path, false) || is_listed(&self->own, path, false)
               ? add(self, path)
               : 0;
  ABX__TRY(abx__path(parent, self->error, "%.*s", (int)abx__parent_len(path), path));
  return *parent && is_named(self, parent) ? add(self, path)
                                           : consider_ignored(self, path, &self->scan->rules);
}

/* Node.js looks for packages in each folder above, and a monorepo keeps them at its top. */
static int consider_above(finder *self, const char *path, const abx__ignores *rules) {
  const char *name = abx__last_name(path), *prefix = self->scan->items[0].repository->prefix;
  char from_top[PATH_MAX];
  size_t kept = 0;
  for (size_t depth = abx__path_depth(prefix) - abx__path_depth(path); depth; depth--)
    kept += strcspn(prefix + kept, "/") + 1;
  ABX__TRY(abx__path(from_top, self->error, "%.*s%s", (int)kept, prefix, name));
  abx__repository from_its_top = *self->scan->items[0].repository;
  from_its_top.prefix = (char[]){""};
  bool is_environment =
      is_marked(self, path) && !abx__repository_tracks(&from_its_top, from_top, true);
  if ((!is_environment && strcmp(name, "node_modules") != 0) ||
      abx__path_within(prefix, from_top) ||
      abx__ignores_judge(&self->scan->rules, name, true) == ABX__EXCLUDED)
    return 0;
  bool is_ignored = abx__ignores_cover_content(rules, from_top) ||
                    (is_environment && has_entry(self, path, ".gitignore"));
  return is_ignored ? add(self, path) : 0;
}

static int look_above(finder *self) {
  const abx__repository *repository = self->scan->items[0].repository;
  if (!repository || !*repository->prefix || !self->scan->settings->also_at.items) return 0;
  abx__ignores rules = {0};
  abx__buf up = {0};
  int rc = abx__scan_rules_from_top(repository, &rules, self->error);
  for (const char *slash = repository->prefix; rc == 0 && (slash = strchr(slash, '/')); slash++) {
    abx__buf_text(&up, up.len ? "/.." : "..");
    rc = up.bad ? abx__fail_memory(self->error)
                : each_folder(self, (char *)up.data, consider_above, &rules);
  }
  abx__buf_free(&up);
  abx__ignores_free(&rules);
  return rc;
}

static int find(finder *self) {
  const abx__scan *scan = self->scan;
  if (!scan->settings->lends_dependencies) return 0;
  ABX__TRY(abx__ignores_add(&self->usual, ABX__RULES_INCLUDE, "", "", usual_names,
                            strlen(usual_names), self->error));
  ABX__TRY(abx__ignores_add(&self->files, ABX__RULES_INCLUDE, "", "", usual_files,
                            strlen(usual_files), self->error));
  ABX__TRY(abx__ignores_add(&self->records, ABX__RULES_INCLUDE, "", "", usual_records,
                            strlen(usual_records), self->error));
  ABX__TRY(abx__scan_add_lists(&self->own,
                               &(abx__workspace_settings){.include = scan->settings->dependencies},
                               self->error));
  for (size_t i = 1; i < scan->count; i++)
    if (S_ISDIR(scan->items[i].status.st_mode)) ABX__TRY(consider_entered(self, i));
  for (abx__cur rest = abx__cur_of(scan->passed.data, scan->passed.len); rest.left;) {
    uint32_t mode = abx__cur_u32(&rest);
    ABX__TRY(consider_passed(self, abx__cur_string(&rest), mode));
  }
  return look_above(self);
}

int abx__find_dependencies(abx__scan *scan, json_t **out, abx__error *error) {
  finder self = {.scan = scan, .found = json_array(), .whole = json_object(), .error = error};
  int rc = self.found && self.whole && !scan->passed.bad ? find(&self) : abx__fail_memory(error);
  abx__ignores_free(&self.usual);
  abx__ignores_free(&self.files);
  abx__ignores_free(&self.records);
  abx__ignores_free(&self.own);
  json_decref(self.whole);
  if (rc < 0) json_decref(self.found);
  *out = rc < 0 ? NULL : self.found;
  return rc;
}
