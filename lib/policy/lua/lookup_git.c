/* Asks git for the settings that say where the workspace's remotes are. Listing them runs no
 * configured command. A file that the repository includes may be one that an agent can edit, so
 * only its own config counts, and those of the user's files that lie outside the project. */
#include <stdlib.h>
#include <sys/stat.h>

#include "core/encode.h"
#include "core/fs.h"
#include "core/text.h"
#include "loop/child.h"
#include "loop/projects.h"
#include "policy/lua/lookup.h"

enum { TIMEOUT_MS = 60 * 1000, MAX_LISTING = 4 << 20 };

/* The nearest folder with a .git, which no export can make; or "/". */
static void find_repository(const abx__lookup *lookup, char top[PATH_MAX]) {
  char path[PATH_MAX];
  struct stat status;
  if (!lookup->workspace || !realpath(lookup->workspace, top)) *top = '\0';
  for (char *slash; (slash = strrchr(top, '/')); *slash = '\0')
    if (abx__path(path, NULL, "%s/.git", top) == 0 && lstat(path, &status) == 0) return;
  stpcpy(top, "/");
}

static bool is_users(const char *scope, const char *origin) {
  return (strcmp(scope, "global") == 0 || strcmp(scope, "system") == 0) &&
         abx__starts_with(origin, "file:") && !abx__from_project(origin + strlen("file:"));
}

/* Each setting is its scope, its origin, and its key with a line break and its value. */
static json_t *read_listing(const abx__buf *listing) {
  json_t *settings = json_array();
  const char *at = (const char *)listing->data, *end = listing->len ? at + listing->len : at;
  const char *own_file = NULL;
  for (;;) {
    const char *fields[3];
    for (size_t i = 0; i < ABX__COUNT(fields); i++, at += strlen(at) + 1) {
      if (at >= end) return settings;
      fields[i] = at;
    }
    const char *scope = fields[0], *origin = fields[1], *key = fields[2],
               *value = strchr(key, '\n');
    bool is_local = strcmp(scope, "local") == 0;
    if (is_local && !own_file) own_file = origin;
    if (value && (is_local ? strcmp(origin, own_file) == 0 : is_users(scope, origin)))
      json_array_append_new(
          settings, json_pack("{sososb}", "key", abx__json_bytes(key, (size_t)(value - key)),
                              "value", abx__json_text(value + 1), "is_users", !is_local));
  }
}

json_t *abx__lookup_git_settings(const abx__lookup *lookup, abx__error *error) {
  char top[PATH_MAX];
  find_repository(lookup, top);
  const char *const argv[] = {
      "git",    "-C",     top,  "-c",           "safe.bareRepository=explicit",
      "config", "--list", "-z", "--show-scope", "--show-origin",
      NULL};
  abx__buf listing = {.max = MAX_LISTING};
  abx__child_spec spec = {.argv = argv, .host_variables = true};
  int rc = abx__child_run(lookup->job, &spec, TIMEOUT_MS, &listing, error);
  json_t *settings = rc == 0 || rc == ABX_ENOENT ? read_listing(&listing) : NULL;
  abx__wipe_buf(&listing);
  return settings;
}
