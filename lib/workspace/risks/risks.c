/* Runs the risk checks on each file of a listing. */
#include "workspace/risks/risks.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "core/text.h"
#include "os/open.h"
#include "policy/rules/match.h"
#include "workspace/file/beneath.h"

/* Deleting this many files is a mass deletion, and so is deleting a few that are over half. */
enum { MANY_DELETIONS = 25, FEW_DELETIONS = 5 };
enum { RISK_GLOB = ABX__GLOB_POLICY | ABX__GLOB_ANY_CASE };

static const char *const build_files[] = {
    "**/*.gradle",        "**/*.gradle.kts",       "**/gradle.properties", "**/gradlew",
    "**/gradle/**",       "**/buildSrc/**",        "**/pom.xml",           "**/mvnw",
    "**/.mvn/**",         "**/build.sbt",          "**/project/*.sbt",     "**/CMakeLists.txt",
    "**/*.cmake",         "**/CMake*Presets.json", "**/meson.build",       "**/build.rs",
    "**/Cargo.toml",      "**/build.zig",          "**/Package.swift",     "**/mix.exs",
    "**/Gemfile",         "**/*.csproj",           "**/*.fsproj",          "**/Directory.Build.*",
    "**/eslint.config.*", "**/.eslintrc.*js",      "**/prettier.config.*", "**/.prettierrc.*js",
    "**/conftest.py",
};

typedef struct search {
  const abx__risk_rules *rules;
  abx__listing *listing;
  int root;
  json_t *places; /* {path, reason} */
  abx__file **links;
  size_t link_count;
} search;

/* Spells a path as a file system that folds case would find it: without the characters that HFS+
 * ignores, and with the two letters outside ASCII that fold into it. */
static void fold(const char *path, char out[PATH_MAX]) {
  size_t used = 0, len = strnlen(path, PATH_MAX - 1);
  for (size_t at = 0, width; at < len; at += width) {
    uint32_t c = 0;
    width = abx__utf8_decode((const uint8_t *)path + at, len - at, &c);
    if (width == 0) {
      out[used++] = path[at];
      width = 1;
    } else if (c == 0x17f || c == 0x212a) {
      out[used++] = c == 0x17f ? 's' : 'k';
    } else if (c < 0x2000 || !abx__is_invisible(c)) {
      memcpy(out + used, path + at, width);
      used += width;
    }
  }
  out[used] = 0;
}

/* Whether `path` could be one of the named folders on the way to what the glob matches. */
static bool leads_to(const char *glob, const char *path) {
  char prefix[ABX__MAX_GLOB + 1];
  for (const char *slash = glob; (slash = strchr(slash, '/')); slash++) {
    size_t len = (size_t)(slash - glob);
    if (len == 0 || len > ABX__MAX_GLOB || slash[-1] == '*') continue;
    memcpy(prefix, glob, len);
    prefix[len] = 0;
    if (abx__glob_match(prefix, path, strlen(path), RISK_GLOB)) return true;
  }
  return false;
}

/* As in an ignore file, a glob with no slash names a file or a folder at any depth. */
static bool covers(const char *glob, const char *path, bool above) {
  char anywhere[sizeof "**/" + ABX__MAX_GLOB];
  if (!strchr(glob, '/')) {
    snprintf(anywhere, sizeof anywhere, "**/%s", glob);
    glob = anywhere;
  }
  glob += *glob == '/';
  return abx__glob_match(glob, path, strlen(path), RISK_GLOB | ABX__GLOB_BENEATH) ||
         (above && leads_to(glob, path));
}

const char *abx__risk_of_path(const abx__settings *settings, const char *path, bool above) {
  for (size_t i = 0; i < settings->risks.count; i++) {
    const abx__risk_setting *risk = &settings->risks.items[i];
    if (covers(risk->glob, path, above)) return risk->reason;
  }
  return NULL;
}

static bool within_any_case(const char *path, const char *folder) {
  size_t len = strlen(folder);
  return len == 0 || (!strncasecmp(path, folder, len) && (!path[len] || path[len] == '/'));
}

/* See abx__survey_mark() for what narrows a place. */
static bool is_at(const json_t *place, const abx__file *file, const char *path) {
  const char *folder = abx__json_string(place, "path");
  if (!within_any_case(path, folder)) return false;
  const char *files = abx__json_string(place, "files"), *rest = path + strlen(folder);
  if (!files || !*rest) return true;
  rest += *rest == '/';
  if (abx__json_bool(place, "new") && file->before.mode && !file->old_path) return false;
  if (abx__json_bool(place, "programs") && file->after.mode != ABX__MODE_EXECUTABLE &&
      file->after.mode != ABX__MODE_LINK)
    return false;
  return abx__glob_match(files, rest, strlen(rest), RISK_GLOB) ||
         (file->after.mode == ABX__MODE_LINK && !strchr(rest, '/'));
}

static int path_risks(const search *state, abx__file *file, const char *exact, abx__error *error) {
  char path[PATH_MAX];
  fold(exact, path);
  /* A link in place of a folder decides what lies in that folder. */
  bool link = file->after.mode == ABX__MODE_LINK;
  const abx__settings *settings = state->rules->settings;
  for (size_t i = 0; i < settings->risks.count; i++) {
    const abx__risk_setting *risk = &settings->risks.items[i];
    if (covers(risk->glob, path, link)) ABX__TRY(abx__file_add_risk(file, risk->reason, error));
  }
  for (size_t i = 0; i < json_array_size(state->places); i++) {
    const json_t *place = json_array_get(state->places, i);
    const char *folder = abx__json_string(place, "path");
    if (is_at(place, file, path) || is_at(place, file, exact) ||
        (link && within_any_case(folder, path)))
      ABX__TRY(abx__file_add_risk(file, abx__json_string(place, "reason"), error));
  }
  for (size_t i = 0; state->rules->unreviewed && i < ABX__COUNT(build_files); i++)
    if (covers(build_files[i], path, false))
      return abx__file_add_risk(file, "an IDE runs this build file on sight", error);
  return 0;
}

static int add_place(search *state, const char *path, size_t len, const char *reason,
                     abx__error *error) {
  json_t *place = json_pack("{so ss}", "path", abx__json_bytes(path, len), "reason", reason);
  return json_array_append_new(state->places, place) < 0 ? abx__fail_memory(error) : 0;
}

/* Past a cap, which only a guest that means harm reaches, the whole workspace counts as one. */
static int find_repositories(search *state, abx__error *error) {
  enum { MAX_PLACES = 1000 };
  const json_t *made = state->rules->repositories;
  for (size_t i = 0; i < json_array_size(made); i++) {
    const char *path = json_string_value(json_array_get(made, i));
    if (path && *path)
      ABX__TRY(add_place(state, path, strlen(path), "part of a new nested repository", error));
  }
  for (size_t i = 0; i < state->listing->count; i++) {
    const abx__file *file = &state->listing->files[i];
    int head = abx__is_git_head(file, error);
    ABX__TRY(head);
    if (head)
      ABX__TRY(add_place(state, file->path, abx__parent_len(file->path),
                         "part of a bare repository, whose configuration git would obey", error));
  }
  if (json_array_size(state->places) <= MAX_PLACES) return 0;
  json_array_clear(state->places);
  return add_place(state, "", 0, "among a great many new repositories", error);
}

static int by_path(const void *a, const void *b) {
  return strcmp((*(abx__file *const *)a)->path, (*(abx__file *const *)b)->path);
}

static int gather_links(search *state, abx__error *error) {
  state->links = calloc(state->listing->count + 1, sizeof(abx__file *));
  if (!state->links) return abx__fail_memory(error);
  for (size_t i = 0; i < state->listing->count; i++)
    if (state->listing->files[i].after.mode == ABX__MODE_LINK)
      state->links[state->link_count++] = &state->listing->files[i];
  qsort(state->links, state->link_count, sizeof(abx__file *), by_path);
  return 0;
}

/* Counts `*user` down for each file, and stops at zero. */
static int count_down(void *user, int folder, const char *name) {
  size_t *left = user;
  if (!strcmp(name, ".git")) return 0;
  int inner = abx__open_folder(folder, name, strlen(name));
  if (inner < 0) return --*left == 0;
  int rc = abx__each_name(inner, count_down, left);
  close(inner);
  return rc > 0;
}

static int mass_deletion(const search *state, abx__error *error) {
  abx__listing *listing = state->listing;
  size_t deleted = 0;
  for (size_t i = 0; i < listing->count; i++) deleted += !listing->files[i].after.mode;
  size_t total = deleted + state->rules->deleted_before, twice = 2 * deleted;
  if (total < MANY_DELETIONS &&
      (deleted < FEW_DELETIONS || abx__each_name(state->root, count_down, &twice) > 0))
    return 0;
  char reason[64];
  snprintf(reason, sizeof reason, "part of a mass deletion (%zu files)", total);
  for (size_t i = 0; i < listing->count; i++)
    if (!listing->files[i].after.mode)
      ABX__TRY(abx__file_add_risk(&listing->files[i], reason, error));
  return 0;
}

static int file_risks(const search *state, abx__file *file, abx__error *error) {
  ABX__TRY(path_risks(state, file, file->path, error));
  if (file->old_path) ABX__TRY(path_risks(state, file, file->old_path, error));
  ABX__TRY(abx__merge_risks(state->rules, state->root, file, error));
  if (file->after.mode == ABX__MODE_LINK) {
    const char *reason = NULL;
    ABX__TRY(abx__link_risk(state->root, state->links, state->link_count, file, &reason, error));
    if (reason) ABX__TRY(abx__file_add_risk(file, reason, error));
  }
  ABX__TRY(abx__ignore_risks(state->rules, state->root, file, error));
  return abx__content_risks(state->rules, file, error);
}

static int run(search *state, abx__job *job, abx__error *error) {
  abx__listing *listing = state->listing;
  ABX__TRY(find_repositories(state, error));
  ABX__TRY(abx__find_host_risks(state->rules, state->root, listing, state->places, error));
  ABX__TRY(gather_links(state, error));
  for (size_t i = 0; i < listing->count; i++) {
    if (abx__job_cancelled(job)) return abx__fail(error, ABX_ECANCELED, "cancelled");
    abx__job_progress(job, "looking for risks", i, listing->count, "files");
    if (listing->files[i].selected) ABX__TRY(file_risks(state, &listing->files[i], error));
  }
  return mass_deletion(state, error);
}

int abx__find_risks(const abx__risk_rules *rules, abx__listing *listing, abx__job *job,
                    abx__error *error) {
  if (listing->count == 0) return 0;
  search state = {.rules = rules, .listing = listing, .places = json_array()};
  state.root = open(rules->workspace, ABX__O_HANDLE | O_DIRECTORY | O_CLOEXEC);
  int rc = state.root < 0 ? abx__fail_errno(error, "cannot open %s", ABX__SHOWN(rules->workspace))
           : state.places ? run(&state, job, error)
                          : abx__fail_memory(error);
  abx__close(&state.root);
  json_decref(state.places);
  free(state.links);
  return rc;
}
