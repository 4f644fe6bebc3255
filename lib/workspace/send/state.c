/* Reads and writes sent.json, which says what each repository of a box has been sent. Until the
 * first refresh that sends anything, the facts of the first copy say it. */
#include <stdlib.h>

#include "core/hash.h"
#include "core/text.h"
#include "workspace/git/operation.h"
#include "workspace/git/program.h"
#include "workspace/send/sending.h"

enum { VERSION = 1 };

int abx__sent_load(const char *store, json_t **out, abx__error *error) {
  char path[PATH_MAX];
  abx__error cause;
  ABX__TRY(abx__path(path, error, "%s/sent.json", store));
  int rc = abx__json_load(path, VERSION, out, &cause);
  if (rc != ABX_ENOENT) return rc < 0 ? abx__fail(error, rc, "%s", cause.text) : 0;
  return (*out = json_object()) ? 0 : abx__fail_memory(error);
}

int abx__sent_save(const char *store, json_t *file, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/sent.json", store));
  return abx__json_save(path, file, VERSION, true, error);
}

/* A name that is not UTF-8 cannot be a key of stored JSON, so each map is stored as a list. */
static json_t *map_of(const json_t *pairs) {
  json_t *map = json_object();
  for (size_t i = 0; map && i + 1 < json_array_size(pairs); i += 2) {
    const char *key = json_string_value(json_array_get(pairs, i));
    if (!key || json_object_set_nocheck(map, key, json_array_get(pairs, i + 1)) == 0) continue;
    json_decref(map);
    map = NULL;
  }
  return map;
}

static json_t *pairs_of(json_t *map) {
  const char *key;
  json_t *pairs = json_array(), *value;
  int failed = 0;
  json_object_foreach(map, key, value) {
    failed |= json_array_append_new(pairs, abx__json_text(key)) | json_array_append(pairs, value);
  }
  if (failed) json_decref(pairs);
  return failed ? NULL : pairs;
}

static const char *key_of(const json_t *copied, char out[ABX__HASH_HEX_SIZE]) {
  const char *path = abx__json_string_or_empty(copied, "path");
  abx__hash_hex(path, strlen(path), out);
  return out;
}
#define KEY_OF(copied) key_of((copied), (char[ABX__HASH_HEX_SIZE]){0})

/* A box of release 0.1.0 has no such list, so all of the user's refs count as new once. */
static json_t *copied_refs(const char *store, const json_t *copied) {
  char path[PATH_MAX], *rest;
  abx__buf lines = {0};
  json_t *refs = json_object(), *head = json_object_get(copied, "head");
  const char *branch = abx__json_string_or_empty(copied, "branch");
  int failed = 0;
  if (!json_object_get(copied, "made_up") &&
      abx__path(path, NULL, "%s/refs-%s", store, KEY_OF(copied)) == 0)
    abx__read_file(path, &lines, NULL);
  char *line = lines.len ? strtok_r((char *)lines.data, "\n", &rest) : NULL;
  for (char *space; line && (space = strchr(line, ' ')); line = strtok_r(NULL, "\n", &rest))
    failed |=
        json_object_set_new_nocheck(refs, space + 1, abx__json_bytes(line, (size_t)(space - line)));
  if (head) failed |= json_object_set(refs, "HEAD", head);
  if (head && *branch) failed |= json_object_set_nocheck(refs, branch, head);
  abx__buf_free(&lines);
  if (failed) json_decref(refs);
  return failed ? NULL : refs;
}

json_t *abx__sent_get(const char *store, const json_t *file, const json_t *copied) {
  json_t *stored = json_object_get(file, KEY_OF(copied));
  if (stored) {
    json_t *state = json_copy(stored);
    if (json_object_set_new(state, "refs", map_of(json_object_get(stored, "refs"))) == 0 &&
        json_object_set_new(state, "waiting", map_of(json_object_get(stored, "waiting"))) == 0)
      return state;
    json_decref(state);
    return NULL;
  }
  const char *head = abx__json_string(copied, "head"),
             *made_up = abx__json_string(copied, "made_up");
  const char *start = made_up ? made_up : head;
  return json_pack("{sO* sO* so s{} so ss? ss? sb}", "branch", json_object_get(copied, "branch"),
                   "remotes", json_object_get(copied, "remotes"), "refs",
                   copied_refs(store, copied), "waiting", "commits",
                   head && made_up ? json_pack("{ss}", head, made_up) : json_object(), "tip", start,
                   "common", start, "retry", false);
}

bool abx__sent_put(json_t *file, const json_t *copied, json_t *state) {
  json_t *stored = json_copy(state);
  return json_object_set_new(file, KEY_OF(copied), stored) == 0 &&
         json_object_set_new(stored, "refs", pairs_of(json_object_get(state, "refs"))) == 0 &&
         json_object_set_new(stored, "waiting", pairs_of(json_object_get(state, "waiting"))) == 0;
}

bool abx__sent_may_be_merged(const json_t *file, const json_t *copied, const char *head) {
  const json_t *state = json_object_get(file, KEY_OF(copied));
  const char *common = abx__json_string(state, "before_merge");
  if (!common) common = abx__json_string(state, "common");
  return common && !abx__same_id(common, abx__json_string(state, "tip")) &&
         !abx__same_id(head, abx__json_string(state, "compared"));
}

const char *abx__send_operation(const abx__repository *repository, const json_t *copied) {
  abx__git_operation found = abx__git_operation_find(repository);
  return abx__same_id(found.mark, abx__json_string(copied, "operation")) ? NULL : found.name;
}

bool abx__send_is_submodule_update(const char *path, const char *branch) {
  return *path && !*branch;
}

/* A repository that git cannot read has not switched, as far as anyone can tell. */
static bool has_switched(const json_t *file, const json_t *copied, abx__job *job) {
  static const char *const args[] = {"branch", "--show-current", NULL};
  const json_t *stored = json_object_get(file, KEY_OF(copied));
  const char *given = abx__json_string(stored ? stored : copied, "branch");
  abx__buf now = {0};
  abx__buf_text(&now, "refs/heads/");
  bool known = given && abx__git_run(job, abx__json_string(copied, "top"), args, &now, NULL) == 0;
  char *branch = known && now.data[now.len - 1] == '\n' ? (char *)now.data : (char[]){""};
  branch[strcspn(branch, "\n")] = '\0';
  bool switched = known && strcmp(branch, given) != 0 &&
                  !abx__send_is_submodule_update(abx__json_string_or_empty(copied, "path"), branch);
  abx__buf_free(&now);
  return switched;
}

static bool is_in_operation(const json_t *copied, abx__job *job) {
  abx__repository *repository;
  abx__repository_reopen(job, copied, &repository, &(abx__error){0});
  bool is = repository && abx__send_operation(repository, copied);
  abx__repository_free(repository);
  return is;
}

int abx__send_leave_out_paused(const char *store, abx__job *job, abx__listing *listing,
                               abx__error *error) {
  json_t *facts = NULL, *file = NULL;
  int rc = abx__store_load_facts(store, &facts, error);
  if (rc == 0) rc = abx__sent_load(store, &file, error);
  const json_t *repositories = rc == 0 ? json_object_get(facts, "repositories") : NULL;
  for (size_t i = 0; i < json_array_size(repositories); i++) {
    const json_t *copied = json_array_get(repositories, i);
    bool asked = false, paused = false;
    for (abx__file *each = listing->files; each < listing->files + listing->count; each++) {
      if (!each->selected || !abx__file_within(each, abx__json_string_or_empty(copied, "path")))
        continue;
      if (!asked) paused = has_switched(file, copied, job) || is_in_operation(copied, job);
      asked = true;
      each->selected = !paused;
    }
  }
  json_decref(facts);
  json_decref(file);
  return rc;
}
