/* Follows a virtual environment's links to its Python. The project chooses where they lead, so only
 * what has the layout of an installed Python counts, and only its program and its own libraries. */
#include "box/changes/interpreter.h"

#include <fnmatch.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "workspace/file/beneath.h"

enum { MAX_LINKS = 40, MAX_CONFIG = 64 * 1024 };

/* A prefix such as ~/.local or a conda environment holds much else than Python. */
static const char *const own_entries[] = {"python*", "pypy*", "libpy*", "*.so",        "*.so.*",
                                          "tcl*",    "tk*",   "itcl*",  "ossl-modules"};

static bool is_there_already(const char *root, const char *path) {
  return abx__path_within(path, "/usr") || abx__path_within(path, root);
}

/* Takes `value`. */
static int need(json_t *needs, const char *root, const char *path, json_t *value) {
  if (!is_there_already(root, path)) return json_object_set_new_nocheck(needs, path, value);
  json_decref(value);
  return 0;
}

static int find_beneath(const char *folder, const char *rest, glob_t *found) {
  abx__buf pattern = {0};
  for (; *folder; folder++) abx__buf_printf(&pattern, *folder == '/' ? "%c" : "\\%c", *folder);
  abx__buf_text(&pattern, rest);
  int rc = pattern.bad ? GLOB_NOSPACE : glob((char *)pattern.data, GLOB_NOSORT, NULL, found);
  abx__buf_free(&pattern);
  return rc;
}

static bool is_pythons_own(const char *name) {
  for (size_t i = 0; i < ABX__COUNT(own_entries); i++)
    if (fnmatch(own_entries[i], name, 0) == 0) return true;
  return false;
}

/* The packages that are installed beside Python's own are other projects'. */
static int add_folder(const char *folder, const char *root, json_t *needs) {
  static const char *const patterns[] = {"/*", "/.[!.]*", "/py*/*-packages"};
  if (is_there_already(root, folder)) return 0;
  json_t *hidden = json_array();
  ABX__TRY(need(needs, root, folder, hidden));
  int rc = 0;
  for (size_t i = 0; rc == 0 && i < ABX__COUNT(patterns); i++) {
    glob_t found = {0};
    if (find_beneath(folder, patterns[i], &found) == GLOB_NOSPACE) rc = -1;
    for (size_t j = 0; rc == 0 && j < found.gl_pathc; j++)
      if (!is_pythons_own(abx__last_name(found.gl_pathv[j])))
        rc = json_array_append_new(hidden, abx__json_text(found.gl_pathv[j]));
    globfree(&found);
  }
  return rc;
}

static int add_links(const char *path, const char *root, json_t *needs, int links_left) {
  char head[PATH_MAX], folder[PATH_MAX], link[PATH_MAX], text[PATH_MAX];
  for (const char *name = path + 1, *end; links_left && *name; name = end + (*end == '/')) {
    end = name + strcspn(name, "/");
    ssize_t len = abx__path(head, NULL, "%.*s", (int)(end - path), path) < 0
                      ? -1
                      : readlink(head, text, sizeof text - 1);
    if (len <= 0) continue;
    text[len] = head[name - path] = '\0';
    if (!realpath(head, folder)) return 0;
    const char *above = folder[1] ? folder : "";
    if (abx__path(link, NULL, "%s/%.*s", above, (int)(end - name), name) < 0 ||
        abx__path(head, NULL, "%s/%s%s", *text == '/' ? "" : above, text + (*text == '/'), end) < 0)
      return 0;
    ABX__TRY(need(needs, root, link, abx__json_text(text)));
    return add_links(head, root, needs, links_left - 1);
  }
  return 0;
}

static bool has_standard_library(const char *prefix) {
  glob_t found = {0};
  bool has = find_beneath(prefix, "/lib*/py*/os.py", &found) == 0;
  globfree(&found);
  return has;
}

static int add_program(const char *folder, const char *name, const char *root, json_t *needs) {
  static const char *const parts[] = {"lib", "lib64", "include"};
  char path[PATH_MAX], real[PATH_MAX], prefix[PATH_MAX];
  struct stat status;
  if (abx__path(path, NULL, "%s/%s", folder, name) < 0 || !realpath(path, real) ||
      stat(real, &status) != 0 || !S_ISREG(status.st_mode) || !(status.st_mode & S_IXUSR))
    return 0;
  ABX__TRY(abx__path(prefix, NULL, "%.*s", (int)abx__parent_len(real), real));
  if (!abx__starts_with(abx__last_name(real), "py") || !abx__ends_with(prefix, "/bin")) return 0;
  prefix[abx__parent_len(prefix)] = '\0';
  if (!*prefix || !has_standard_library(prefix)) return 0;
  ABX__TRY(add_links(path, root, needs, MAX_LINKS));
  ABX__TRY(need(needs, root, real, json_array()));
  for (size_t i = 0; i < ABX__COUNT(parts); i++)
    if (abx__path(path, NULL, "%s/%s", prefix, parts[i]) == 0 && lstat(path, &status) == 0 &&
        S_ISDIR(status.st_mode))
      ABX__TRY(add_folder(path, root, needs));
  return 0;
}

/* The folder of the Python that made it, which is all that one made with --copies has. */
static char *home_in(char *config) {
  for (char *line; (line = strsep(&config, "\r\n"));) {
    if (!abx__starts_with(line, "home")) continue;
    line += strlen("home") + strspn(line + strlen("home"), " =");
    if (*line == '/') return line;
  }
  return NULL;
}

int abx__find_interpreter(const char *environment, const char *root, json_t *needs) {
  char path[PATH_MAX];
  struct stat status;
  if (abx__path(path, NULL, "%s/pyvenv.cfg", environment) < 0 || lstat(path, &status) != 0 ||
      !S_ISREG(status.st_mode))
    return 0;
  abx__buf config = {.max = MAX_CONFIG};
  const char *home =
      abx__read_file(path, &config, &(abx__error){0}) == 0 ? home_in((char *)config.data) : NULL;
  int rc = add_program(environment, "bin/python", root, needs);
  if (rc == 0 && home) rc = add_program(home, "python3", root, needs);
  abx__buf_free(&config);
  return rc;
}
