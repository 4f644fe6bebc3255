/* Finds and runs the user's own tools. An answer is cached as lookups/HASH.json in the cache
 * folder, where HASH covers all that it depends on, so an edited configuration is a miss. */
#include "policy/lua/lookup.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "core/ascii.h"
#include "core/fs.h"
#include "core/hash.h"
#include "core/text.h"
#include "loop/child.h"
#include "loop/environment.h"
#include "loop/projects.h"

enum { CACHE_VERSION = 1, CACHE_SECONDS = 24 * 60 * 60, TIMEOUT_MS = 60 * 1000 };
enum { MIN_PATH_TOKEN = 16 };

bool abx__lookup_resolve(const char *path, char real[PATH_MAX]) {
  return !abx__from_project(path) && realpath(path, real);
}

bool abx__lookup_program(const char *name, char out[PATH_MAX]) {
  struct stat status;
  if (!strchr(name, '/')) return abx__find_program(name, out);
  return abx__path(out, NULL, "%s", name) == 0 && !abx__from_project(out) &&
         stat(out, &status) == 0 && S_ISREG(status.st_mode) && access(out, X_OK) == 0;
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

/* Profiles ask for addresses only, so a credential could be in one's user part, query or path. This
 * covers each segment that profiles/lib/url.lua takes for a token. */
static bool may_hold_credential(const abx__buf *output) {
  bool in_url = false, is_mixed = false;
  size_t slashes = 0, segment = 0;
  for (size_t i = 0; i < output->len; i++) {
    const uint8_t *at = output->data + i;
    if (output->len - i >= 3 && memcmp(at, "://", 3) == 0) in_url = true, slashes = 0;
    if (*at == '\n') in_url = false;
    if (in_url && (*at == '@' || *at == '?')) return true;
    slashes += *at == '/';
    segment = abx__ascii_alnum(*at) || (*at && strchr("_=.~-", *at)) ? segment + 1 : 0;
    is_mixed = segment > 0 && (is_mixed || abx__ascii_digit(*at) || (*at >= 'A' && *at <= 'Z'));
    if (in_url && slashes > 2 && segment >= MIN_PATH_TOKEN && is_mixed) return true;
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
  if (!name || !abx__lookup_program(name, program)) return false;
  abx__variables variables;
  argv[0] = program;
  bool ok = abx__host_variables(&variables, true, NULL) == 0 &&
            run(lookup, &(abx__child_spec){argv, variables.list}, inputs, out);
  argv[0] = name;
  abx__variables_free(&variables);
  return ok;
}
