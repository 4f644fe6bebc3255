/* Moves the baseline for an export, also for one whose process died after it changed the host.
 *
 * A note in the store names the set, the files and the journal's token. The export has happened if
 * the journal, once it is settled, has a record with that token. */
#include <unistd.h>

#include "box/changes/export_pipeline.h"
#include "box/changes/workspace.h"
#include "core/text.h"

enum { STORED_VERSION = 1 };

static int locate(const abx_box *box, char path[PATH_MAX], abx__error *error) {
  return abx__path(path, error, "%s/exporting.json", abx__workspace_store(box));
}

int abx__export_move_baseline(const abx__listing *listing, abx__baseline *baseline,
                              abx__error *error) {
  for (size_t i = 0; i < listing->count; i++) {
    const abx__file *file = &listing->files[i];
    if (!file->taken) continue;
    if (file->old_path)
      ABX__TRY(abx__baseline_set(baseline, file->old_path, &(abx__content){0}, error));
    ABX__TRY(abx__baseline_set(baseline, file->path, &file->after, error));
  }
  return 0;
}

int abx__export_pending_save(const abx_box *box, const char *token, const char *set,
                             const abx__listing *listing, json_t *hunks, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(locate(box, path, error));
  json_t *note = json_pack("{ss ss s[] s{sO*}}", "token", token, "set", set, "taken", "options",
                           "hunks", hunks);
  int failed = !note;
  for (size_t i = 0; i < listing->count; i++)
    if (listing->files[i].taken)
      failed |= json_array_append_new(json_object_get(note, "taken"),
                                      abx__json_text(listing->files[i].path));
  int rc =
      failed ? abx__fail_memory(error) : abx__json_save(path, note, STORED_VERSION, true, error);
  json_decref(note);
  return rc;
}

void abx__export_pending_clear(const abx_box *box) {
  char path[PATH_MAX];
  if (locate(box, path, NULL) == 0) unlink(path);
}

/* A file whose baseline has moved already is left alone. */
static int take_again(const json_t *note, abx__export_plan *plan, abx__baseline *baseline,
                      abx__error *error) {
  abx__listing *listing = plan->listing;
  ABX__TRY(abx__export_mark_known(listing, baseline, error));
  ABX__TRY(abx__export_select(plan, json_object_get(note, "options"), false, error));
  const json_t *taken = json_object_get(note, "taken");
  for (size_t i = 0; i < json_array_size(taken); i++) {
    const char *path = json_string_value(json_array_get(taken, i));
    abx__file *file = path ? abx__listing_find(listing, path) : NULL;
    if (file) file->taken = file->outlook == ABX__APPLIES;
  }
  ABX__TRY(abx__export_move_baseline(listing, baseline, error));
  return abx__baseline_commit(baseline, error);
}

static int complete(const abx_box *box, const json_t *note, abx__job *job, abx__error *error) {
  const char *store = abx__workspace_store(box);
  abx__changeset *set;
  int rc = abx__changeset_load(store, abx__json_string_or_empty(note, "set"), &set, error);
  if (rc < 0) return rc == ABX_ENOENT ? 0 : rc;
  abx__listing listing;
  abx__export_plan plan = {.listing = &listing, .scratch = box->folder};
  abx__baseline *baseline = NULL;
  rc = abx__listing_make(set->changes, set->count, &listing, error);
  if (rc == 0) rc = abx__listing_pair_renames(&listing, job, error);
  if (rc == 0) rc = abx__baseline_open(store, &baseline, error);
  if (rc == 0) rc = take_again(note, &plan, baseline, error);
  if (rc == 0) abx__undone_forget(box, &listing);
  abx__baseline_close(baseline);
  abx__export_plan_free(&plan);
  abx__listing_free(&listing);
  abx__changeset_free(set);
  return rc;
}

int abx__export_pending_settle(const abx_box *box, const abx__journal *journal, abx__error *error) {
  char path[PATH_MAX];
  json_t *note;
  ABX__TRY(locate(box, path, error));
  if (access(path, F_OK) != 0) return 0;
  ABX__TRY(abx__json_load(path, STORED_VERSION, &note, error));
  int rc = abx__journal_has_token(journal, abx__json_string_or_empty(note, "token"), error);
  if (rc > 0) rc = complete(box, note, journal->job, error);
  if (rc == 0) unlink(path);
  json_decref(note);
  return rc;
}
