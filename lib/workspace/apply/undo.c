/* Undoes an export. Undo is an export of a record's edits in reverse, through the same journal. Its
 * own record stays until the box that the changes came from has seen it and offers them again. */
#include <stdio.h>
#include <unistd.h>

#include "core/text.h"
#include "workspace/apply/inherited.h"
#include "workspace/apply/journal.h"
#include "workspace/branch/moves.h"

enum { NAMED_PATHS = 5 };

typedef struct undo {
  abx__journal *journal;
  abx__record record;
  abx__edits edits;
  json_t *edited; /* paths that have changed since the export */
} undo;

static json_t *files_of(const abx__edits *edits) {
  json_t *files = json_array();
  for (size_t i = 0; files && i < edits->count; i++) {
    const abx__edit *edit = &edits->items[i];
    const char *change = abx__edit_change(edit);
    if (change &&
        json_array_append_new(files, json_pack("{so ss}", "path", abx__json_text(edit->path),
                                               "change", change)) < 0) {
      json_decref(files);
      files = NULL;
    }
  }
  return files;
}

static json_t *branches_of(const json_t *moves) {
  json_t *branches = json_array();
  for (size_t i = 0; branches && i < json_array_size(moves); i++) {
    const json_t *move = json_array_get(moves, i);
    const char *path = abx__json_string_or_empty(move, "path");
    json_t *entry =
        json_pack("{sO so sO sO*}", "branch", json_object_get(move, "branch"), "path",
                  abx__json_text(*path ? path : "."), "id", json_object_get(move, "after"),
                  "old_id", json_object_get(move, "before"));
    if (json_array_append_new(branches, entry) < 0) {
      json_decref(branches);
      branches = NULL;
    }
  }
  return branches;
}

static json_t *describe(const abx__record *record) {
  const json_t *facts = record->facts;
  const char *patch = abx__json_string(facts, "patch");
  bool has_patch = patch && access(patch, F_OK) == 0;
  return json_pack("{sO? sI sO? sb so so}", "box", json_object_get(facts, "box"), "time",
                   (json_int_t)abx__json_int(facts, "time", 0), "patch",
                   has_patch ? json_object_get(facts, "patch") : NULL, "sync",
                   abx__json_bool(facts, "sync"), "files", files_of(&record->edits), "branches",
                   branches_of(json_object_get(facts, "branches")));
}

static int note_edited(undo *work, const char *path, abx__error *error) {
  return json_array_append_new(work->edited, abx__json_text(path)) < 0 ? abx__fail_memory(error)
                                                                       : 0;
}

static int reverse(undo *work, const abx__edit *done, abx__error *error) {
  if (abx__same_state(&done->before, &done->after) && !done->has_base) return 0;
  abx__state now, wanted = done->before;
  ABX__TRY(abx__look(work->journal->root, done->path, &now, error));
  if (abx__same_state(&done->before, &done->after) || abx__same_state(&now, &done->before)) {
    wanted = now;
  } else if (!abx__same_state(&now, &done->after)) {
    return abx__edit_change(done) ? note_edited(work, done->path, error) : 0;
  } else if (wanted.kind == ABX__IS_FILE && done->after.mode && now.mode != done->after.mode) {
    wanted.mode = abx__mode_for(&now, wanted.executable);
  }
  abx__edit *edit = abx__edits_add(&work->edits, done->path, strlen(done->path));
  if (!edit) return abx__fail_memory(error);
  edit->before = now;
  edit->after = wanted;
  edit->has_base = done->has_base;
  edit->base = done->base;
  return 0;
}

/* Gives up each edit that something newer stands in the way of, which may block others. */
static int drop_blocked(undo *work, abx__error *error) {
  abx__edits_sort(&work->edits);
  for (bool again = true; again;) {
    again = false;
    for (size_t i = 0; i < work->edits.count; i++) {
      abx__edit *edit = &work->edits.items[i];
      if (abx__same_state(&edit->before, &edit->after) ||
          abx__edit_check(work->journal->root, &work->edits, edit, error) == 0)
        continue;
      if (abx__edit_change(edit)) ABX__TRY(note_edited(work, edit->path, error));
      edit->after = edit->before;
      edit->has_base = false;
      edit->base = (abx__state){0};
      again = true;
    }
  }
  return 0;
}

static int refuse(const undo *work, abx__error *error) {
  char list[600] = "";
  size_t count = json_array_size(work->edited), used = 0;
  for (size_t i = 0; i < ABX__MIN(count, (size_t)NAMED_PATHS); i++) {
    const char *path = json_string_value(json_array_get(work->edited, i));
    used += (size_t)snprintf(list + used, sizeof list - used, "%s%s", i ? ", " : "",
                             abx__escape_into((char[100]){0}, 100, path, strlen(path)));
  }
  if (count > NAMED_PATHS)
    snprintf(list + used, sizeof list - used, " and %zu more", count - NAMED_PATHS);
  return abx__fail(error, ABX_ESTALE,
                   "nothing was undone, because of edits made after the export: %s. "
                   "To undo the rest and leave those alone, add --skip-edited",
                   list);
}

static int open_kept(void *user, const abx__edit *edit, const abx__state *state, abx__opened *out,
                     abx__error *error) {
  (void)edit;
  const undo *work = user;
  return abx__record_open_content(work->journal, work->record.name, state, out, error);
}

static int undo_record(undo *work, abx__undo_options options, abx__error *error) {
  abx__record *record = &work->record;
  ABX__TRY(abx__record_upgrade(work->journal, record, error));
  for (size_t i = 0; i < record->edits.count; i++)
    ABX__TRY(reverse(work, &record->edits.items[i], error));
  ABX__TRY(drop_blocked(work, error));
  json_t *moves = json_object_get(record->facts, "branches");
  ABX__TRY(abx__moves_undo(moves, work->journal->workspace, work->journal->job, false, work->edited,
                           error));
  if (json_array_size(work->edited) && !options.skip_edited) return refuse(work, error);
  if (options.dry_run) return 0;

  json_t *left_alone = json_array();
  int rc =
      abx__moves_undo(moves, work->journal->workspace, work->journal->job, true, left_alone, error);
  /* A branch that stays still holds the box's commits. */
  if (json_array_size(left_alone) == json_array_size(moves)) moves = NULL;
  json_decref(left_alone);
  ABX__TRY(rc);
  ABX__TRY(abx__edits_complete(work->journal->root, &work->edits, false, error));
  abx__record_info info = {.box = abx__json_string(record->facts, "box"),
                           .box_id = abx__json_string(record->facts, "box_id"),
                           .undoes = record->name,
                           .branches = moves};
  return abx__journal_apply(work->journal, &work->edits, &info, open_kept, work, error);
}

/* The names of the exports that can be undone, oldest first. */
static json_t *export_names(const abx__journal *journal, abx__error *error) {
  json_t *names = abx__journal_names(journal, error);
  for (size_t i = json_array_size(names); i-- > 0;)
    if (abx__record_is_undone(json_string_value(json_array_get(names, i))))
      json_array_remove(names, i);
  return names;
}

int abx__journal_undo(abx__journal *journal, abx__undo_options options, json_t **result,
                      abx__error *error) {
  json_t *names = export_names(journal, error);
  if (!names) return error->code;
  size_t count = json_array_size(names);
  undo work = {.journal = journal, .edited = json_array()};
  int rc = count ? abx__journal_load(journal, json_string_value(json_array_get(names, count - 1)),
                                     &work.record, error)
                 : abx__fail(error, ABX_ENOENT, "there is no export to undo in %s",
                             ABX__SHOWN(journal->workspace));
  if (rc == 0) rc = undo_record(&work, options, error);
  if (rc == 0) {
    *result = describe(&work.record);
    if (json_object_set(*result, "skipped", work.edited) < 0 ||
        json_object_set_new(*result, "remaining", json_integer((json_int_t)count - 1)) < 0) {
      json_decref(*result);
      *result = NULL;
      rc = abx__fail_memory(error);
    }
  }
  json_decref(work.edited);
  json_decref(names);
  abx__edits_free(&work.edits);
  abx__record_free(&work.record);
  return rc;
}

int abx__journal_history(const abx__journal *journal, json_t **result, abx__error *error) {
  json_t *names = export_names(journal, error), *history = json_array();
  int rc = !names ? error->code : !history ? abx__fail_memory(error) : 0;
  for (size_t i = json_array_size(names); rc == 0 && i-- > 0;) {
    abx__record record;
    rc = abx__journal_load(journal, json_string_value(json_array_get(names, i)), &record, error);
    if (rc == 0 && json_array_append_new(history, describe(&record)) < 0)
      rc = abx__fail_memory(error);
    abx__record_free(&record);
  }
  json_decref(names);
  if (rc < 0) json_decref(history);
  *result = rc < 0 ? NULL : history;
  return rc;
}

/* One that a snapshot or fork has yet to see stays, under a name that is no box's. */
static int retire(const abx__journal *journal, abx__record *record, abx__error *error) {
  if (!abx__record_is_inherited(journal, record->name))
    return abx__record_remove(journal, record->name, error);
  char name[ABX__RECORD_NAME_SIZE];
  snprintf(name, sizeof name, "%.*s.undone-seen", (int)strcspn(record->name, "."), record->name);
  return abx__record_rename(journal, record, name, error);
}

int abx__journal_take_undone(const abx__journal *journal, const char *box_id,
                             int (*take)(void *user, const abx__record *record, abx__error *error),
                             void *user, abx__error *error) {
  char ending[ABX__RECORD_NAME_SIZE];
  snprintf(ending, sizeof ending, ".undone-%s", box_id);
  json_t *names = abx__journal_names(journal, error);
  int rc = names ? 0 : error->code;
  for (size_t i = 0; rc == 0 && i < json_array_size(names); i++) {
    const char *name = json_string_value(json_array_get(names, i));
    if (!abx__ends_with(name, ending)) continue;
    abx__record record;
    rc = abx__journal_load(journal, name, &record, error);
    if (rc == 0) rc = take(user, &record, error);
    if (rc == 0) rc = retire(journal, &record, error);
    abx__record_free(&record);
  }
  json_decref(names);
  return rc;
}
