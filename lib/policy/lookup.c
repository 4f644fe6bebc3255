/* Finds and runs the user's own tools. An answer is cached as lookups/HASH.json in the cache
 * folder, where HASH covers all that it depends on, so an edited configuration is a miss. */
#include "policy/lookup.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "core/child.h"
#include "core/fs.h"
#include "core/hash.h"
#include "core/text.h"

enum { CACHE_VERSION = 1, CACHE_SECONDS = 24 * 60 * 60, TIMEOUT_MS = 60 * 1000 };

/* A folder that holds the home is not a project: the user's own configuration is in it. */
static const char *project(const abx__lookup *lookup, size_t index) {
  const char *folder = json_string_value(json_array_get(lookup->guarded, index));
  char home[PATH_MAX];
  if (!folder || *folder != '/' || strcmp(folder, "/") == 0) return NULL;
  return realpath(lookup->folders->user_home, home) && abx__path_within(home, folder) ? NULL
                                                                                      : folder;
}

static bool names_project(const abx__lookup *lookup, const char *text) {
  for (size_t i = 0; i < json_array_size(lookup->guarded); i++) {
    const char *folder = project(lookup, i);
    for (const char *at = text; folder && (at = strstr(at, folder)); at++) {
      bool starts = at == text || strchr(":= \"'", at[-1]) || (at - text > 1 && at[-1] == '/');
      if (starts && strchr("/: \"'", at[strlen(folder)])) return true;
    }
  }
  return false;
}

bool abx__lookup_resolve(const abx__lookup *lookup, const char *path, char real[PATH_MAX]) {
  return *path == '/' && realpath(path, real) && !names_project(lookup, path) &&
         !names_project(lookup, real);
}

/* A value may be a path, a list of them, or words with one among them. */
static bool is_hidden(const abx__lookup *lookup, const char *value) {
  static const char *const ends[] = {"", ":", ": \"'"};
  char path[PATH_MAX], real[PATH_MAX];
  for (const char *at = value; (at = strchr(at, '/')); at++) {
    if (at > value && !strchr(":= \"'", at[-1])) continue;
    for (size_t i = 0; i < ABX__COUNT(ends); i++)
      if (abx__path(path, NULL, "%.*s", (int)strcspn(at, ends[i]), at) == 0 &&
          realpath(path, real) && names_project(lookup, real))
        return true;
  }
  return names_project(lookup, value);
}

const char *abx__lookup_variable(const abx__lookup *lookup, const char *name) {
  const char *value = getenv(name);
  return value && *value && !is_hidden(lookup, value) ? value : NULL;
}

static bool next_path_entry(const abx__lookup *lookup, const char **rest, char out[PATH_MAX]) {
  char real[PATH_MAX];
  while (*rest && **rest) {
    const char *entry = *rest;
    size_t len = strcspn(entry, ":");
    *rest += len + (entry[len] == ':');
    if (abx__path(out, NULL, "%.*s", (int)len, entry) == 0 &&
        abx__lookup_resolve(lookup, out, real))
      return true;
  }
  return false;
}

static bool is_program(const abx__lookup *lookup, const char *path) {
  char real[PATH_MAX];
  struct stat status;
  return abx__lookup_resolve(lookup, path, real) && stat(real, &status) == 0 &&
         S_ISREG(status.st_mode) && access(real, X_OK) == 0;
}

bool abx__lookup_program(const abx__lookup *lookup, const char *name, char out[PATH_MAX]) {
  char folder[PATH_MAX];
  if (strchr(name, '/')) return abx__path(out, NULL, "%s", name) == 0 && is_program(lookup, out);
  for (const char *rest = getenv("PATH"); next_path_entry(lookup, &rest, folder);)
    if (abx__path(out, NULL, "%s/%s", folder, name) == 0 && is_program(lookup, out)) return true;
  return false;
}

static void add_search_path(const abx__lookup *lookup, abx__buf *out) {
  char folder[PATH_MAX];
  const char *separator = "PATH=";
  for (const char *rest = getenv("PATH"); next_path_entry(lookup, &rest, folder); separator = ":") {
    abx__buf_text(out, separator);
    abx__buf_text(out, folder);
  }
  if (!out->len) abx__buf_text(out, "PATH=/usr/bin:/bin");
  abx__buf_u8(out, 0);
}

const char **abx__lookup_environment(const abx__lookup *lookup, bool plain_locale,
                                     abx__buf *search_path) {
  size_t count = 0, kept = 0;
  add_search_path(lookup, search_path);
  if (search_path->bad) return NULL;
  const char *const *variables = abx__environment();
  while (variables[count]) count++;
  const char **list = calloc(count + 3, sizeof *list);
  if (!list) return NULL;
  list[kept++] = (char *)search_path->data;
  if (plain_locale) list[kept++] = "LC_ALL=C";
  for (size_t i = 0; i < count; i++) {
    const char *value = strchr(variables[i], '=');
    if (value && !abx__starts_with(variables[i], "PATH=") &&
        !(plain_locale && abx__starts_with(variables[i], "LC_ALL=")) &&
        !is_hidden(lookup, value + 1))
      list[kept++] = variables[i];
  }
  return list;
}

static void hash_text(abx__hash *hash, const char *text) {
  abx__hash_add(hash, text, strlen(text) + 1);
}

static void hash_file(abx__hash *hash, const char *path) {
  struct stat status = {0};
  if (stat(path, &status) < 0) status = (struct stat){0};
  int64_t facts[] = {(int64_t)status.st_ino, status.st_size, status.st_ctim.tv_sec,
                     status.st_ctim.tv_nsec};
  hash_text(hash, path);
  abx__hash_add(hash, facts, sizeof facts);
}

static bool cache_path(const abx__lookup *lookup, const abx__child_spec *spec,
                       const char *const *inputs, char out[PATH_MAX]) {
  abx__hash hash;
  uint8_t digest[ABX__HASH_SIZE];
  char hex[ABX__HASH_HEX_SIZE];
  abx__hash_start(&hash);
  hash_text(&hash, lookup->folders->user_home);
  hash_text(&hash, spec->env[0]);
  hash_file(&hash, spec->argv[0]);
  for (const char *const *word = spec->argv; *word; word++) hash_text(&hash, *word);
  for (; *inputs; inputs++) {
    if (**inputs == '/') hash_file(&hash, *inputs);
    for (const char *const *variable = spec->env; *variable; variable++)
      if (strncasecmp(*variable, *inputs, strlen(*inputs)) == 0) hash_text(&hash, *variable);
  }
  abx__hash_finish(&hash, digest);
  abx__hex(hex, digest, sizeof digest / 2);
  return abx__path(out, NULL, "%s/lookups/%s.json", lookup->folders->cache, hex) == 0;
}

static bool recall(const char *path, abx__buf *out) {
  json_t *stored = NULL;
  abx__error ignored;
  if (abx__json_load(path, CACHE_VERSION, &stored, &ignored) < 0) return false;
  int64_t age = time(NULL) - abx__json_int(stored, "time", 0);
  const char *text = age >= 0 && age < CACHE_SECONDS ? abx__json_string(stored, "output") : NULL;
  if (text) abx__buf_text(out, text);
  json_decref(stored);
  return text != NULL;
}

/* Profiles ask for addresses only, so a credential could be in one's user part or query. */
static bool may_hold_credential(const abx__buf *output) {
  bool in_url = false;
  for (size_t i = 0; i < output->len; i++) {
    const uint8_t *at = output->data + i;
    if (output->len - i >= 3 && memcmp(at, "://", 3) == 0) in_url = true;
    if (*at == '\n') in_url = false;
    if (in_url && (*at == '@' || *at == '?')) return true;
  }
  return false;
}

static void remember(const abx__lookup *lookup, const char *path, const abx__buf *output) {
  char folder[PATH_MAX];
  abx__error ignored;
  if (may_hold_credential(output)) return;
  json_t *stored = json_pack("{sIso}", "time", (json_int_t)time(NULL), "output",
                             abx__json_bytes(output->len ? (char *)output->data : "", output->len));
  if (stored && abx__path(folder, NULL, "%s/lookups", lookup->folders->cache) == 0 &&
      abx__make_folders(folder, 0700, &ignored) == 0)
    abx__json_save(path, stored, CACHE_VERSION, false, &ignored);
  json_decref(stored);
}

static bool run(const abx__lookup *lookup, const abx__child_spec *spec, const char *const *inputs,
                abx__buf *out) {
  char path[PATH_MAX];
  abx__error ignored; /* it quotes stderr, which may show a token */
  if (!cache_path(lookup, spec, inputs, path)) return false;
  if (recall(path, out)) return !out->bad;
  if (abx__child_run(lookup->job, spec, TIMEOUT_MS, out, &ignored) < 0 || out->bad) return false;
  remember(lookup, path, out);
  return true;
}

bool abx__lookup_output(const abx__lookup *lookup, const char **argv, const char *const *inputs,
                        abx__buf *out) {
  char program[PATH_MAX];
  const char *name = argv[0];
  if (!name || !abx__lookup_program(lookup, name, program)) return false;
  abx__buf search_path = {0};
  const char **env = abx__lookup_environment(lookup, true, &search_path);
  argv[0] = program;
  bool ok = env && run(lookup, &(abx__child_spec){argv, env, "/"}, inputs, out);
  argv[0] = name;
  free((void *)env);
  abx__buf_free(&search_path);
  return ok;
}
