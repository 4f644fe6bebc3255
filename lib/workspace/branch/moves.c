/* Undoes an export to a branch, in the user's repository and in the box's store. */
#include "workspace/branch/moves.h"

#include "core/text.h"
#include "workspace/branch/target.h"
#include "workspace/branch/unsaved.h"
#include "workspace/sets/store.h"

static int undo_in(const abx__repository *repository, const json_t *move, abx__job *job, bool apply,
                   json_t *edited, abx__error *error) {
  const char *name = abx__json_string_or_empty(move, "branch");
  abx__oid before = {0}, after = {0}, now;
  abx__id_read(abx__json_string(move, "before"), &before);
  abx__id_read(abx__json_string(move, "after"), &after);
  ABX__TRY(abx__target_read(repository, job, name, &now, error));
  if (abx__oid_equal(&now, &before)) return 0;
  int blocked =
      abx__oid_equal(&now, &after) ? abx__target_is_checked_out(repository, job, name, error) : 1;
  if (blocked < 0) return blocked;
  if (!blocked)
    return apply ? abx__target_move(repository, job, name, &after, &before, "agentbox undo", error)
                 : 0;
  char shown[PATH_MAX];
  ABX__TRY(abx__path(shown, error, "branch %s", name));
  return json_array_append_new(edited, abx__json_text(shown)) ? abx__fail_memory(error) : 0;
}

int abx__moves_undo(const json_t *moves, const char *root, abx__job *job, bool apply,
                    json_t *edited, abx__error *error) {
  for (size_t i = 0; i < json_array_size(moves); i++) {
    const json_t *move = json_array_get(moves, i);
    char top[PATH_MAX];
    ABX__TRY(abx__copied_top(move, root, top, error));
    abx__repository *repository;
    ABX__TRY(abx__repository_open(job, top, "", "", &repository, error));
    int rc =
        abx__repository_approve(repository, NULL, job, json_object_get(move, "outside"), error);
    if (rc == 0 && repository->problem.code)
      rc = abx__fail(error, repository->problem.code, "cannot use the repository %s: %s",
                     ABX__SHOWN(top), repository->problem.text);
    if (rc == 0) rc = undo_in(repository, move, job, apply, edited, error);
    abx__repository_free(repository);
    if (rc < 0) return rc;
  }
  return 0;
}

/* The objects stay in the user's repository, where `landing` keeps them from passing for saved. */
static bool forget(const json_t *move, json_t *copied) {
  json_t *exported = json_object_get(copied, "exported"), *earlier;
  json_t *landing = json_object_get(copied, "landing");
  json_t *branches = json_object_get(copied, "branches"), *made = json_object_get(move, "made");
  const char *id, *name = abx__json_string_or_empty(move, "branch");
  if (!exported || !landing || !branches) return true; /* a restore went back to before it */
  int failed = 0;
  json_object_foreach(json_object_get(move, "exported"), id, earlier) {
    const char *on_host = abx__json_string(exported, id);
    if (on_host && !json_equal(earlier, json_object_get(exported, id)))
      failed |= json_object_set(landing, on_host, json_true());
    if (!json_is_null(earlier)) {
      failed |= json_object_set(exported, id, earlier);
      continue;
    }
    failed |= json_object_set(landing, id, json_true());
    json_object_del(exported, id);
  }
  if (made)
    failed |= json_object_set_nocheck(branches, name, made);
  else
    json_object_del(branches, name);
  return !failed;
}

int abx__moves_forget(const json_t *moves, const char *store, abx__error *error) {
  json_t *facts;
  if (!json_array_size(moves)) return 0;
  ABX__TRY(abx__store_load_facts(store, &facts, error));
  bool whole = true;
  for (size_t i = 0; i < json_array_size(moves); i++) {
    const json_t *move = json_array_get(moves, i);
    whole &= forget(move, abx__copied_repository(facts, abx__json_string_or_empty(move, "path")));
  }
  int rc = whole ? abx__store_save_facts(store, facts, true, error) : abx__fail_memory(error);
  json_decref(facts);
  return rc;
}
