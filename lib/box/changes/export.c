/* Implements the part that exports change sets to the host, and keeps its state between
 * commands. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "box/changes/export_part.h"
#include "box/changes/workspace.h"
#include "box/parts/parts.h"
#include "core/text.h"
#include "workspace/apply/inherited.h"
#include "workspace/branch/moves.h"

enum { STORED_VERSION = 1 };

static json_t *load_stored(const abx_box *box, const char *name) {
  char path[PATH_MAX];
  json_t *map = NULL;
  abx__error ignored;
  if (abx__path(path, NULL, "%s/%s", box->folder, name) == 0)
    abx__json_load(path, STORED_VERSION, &map, &ignored);
  return map;
}

/* Takes `map`. */
static int save_stored(const abx_box *box, const char *name, json_t *map, abx__error *error) {
  char path[PATH_MAX];
  int rc = map ? abx__path(path, error, "%s/%s", box->folder, name) : abx__fail_memory(error);
  if (rc == 0) rc = abx__json_save(path, map, STORED_VERSION, true, error);
  json_decref(map);
  return rc;
}

abx__shown abx__shown_load(const abx_box *box) {
  json_t *map = load_stored(box, "shown.json");
  const char *id = abx__json_string(map, "set");
  abx__shown shown = {.tried = abx__json_bool(map, "tried")};
  snprintf(shown.id, sizeof shown.id, "%s", id ? id : "");
  json_decref(map);
  return shown;
}

int abx__shown_save(const abx_box *box, const char *id, bool tried, abx__error *error) {
  abx__shown shown = abx__shown_load(box);
  if (!strcmp(shown.id, id) && shown.tried == tried) return 0;
  return save_stored(box, "shown.json", json_pack("{ss sb}", "set", id, "tried", tried), error);
}

/* ---- undone.json has a hash of each path: true if its export was undone, else a risk. ---------
 */

static const char *key_of(const char *path, char out[ABX__HASH_HEX_SIZE]) {
  abx__hash_hex(path, strlen(path), out);
  return out;
}
#define KEY_OF(path) key_of((path), (char[ABX__HASH_HEX_SIZE]){0})

int abx__undone_flag(const abx_box *box, abx__listing *listing, bool syncs, abx__error *error) {
  json_t *undone = load_stored(box, "undone.json");
  int rc = 0;
  for (size_t i = 0; undone && rc == 0 && i < listing->count; i++) {
    abx__file *file = &listing->files[i];
    const json_t *mark = json_object_get(undone, KEY_OF(file->path));
    if (json_is_string(mark))
      rc = abx__file_add_risk(file, json_string_value(mark), error);
    else if (mark && syncs)
      rc = abx__file_add_risk(file, "its last export was undone", error);
  }
  json_decref(undone);
  return rc;
}

int abx__export_mark_damaged(const abx_box *box, const json_t *paths, abx__error *error) {
  json_t *undone = load_stored(box, "undone.json");
  if (!undone) undone = json_object();
  int failed = 0;
  for (size_t i = 0; i < json_array_size(paths); i++)
    failed |= json_object_set_new(undone, KEY_OF(json_string_value(json_array_get(paths, i))),
                                  json_string("a crash may have left an older version in the box"));
  if (failed) json_decref(undone);
  return save_stored(box, "undone.json", failed ? NULL : undone, error);
}

void abx__undone_forget(const abx_box *box, const abx__listing *listing) {
  json_t *undone = load_stored(box, "undone.json");
  bool changed = false;
  for (size_t i = 0; undone && i < listing->count; i++) {
    const abx__file *file = &listing->files[i];
    if (!file->taken) continue;
    changed |= json_object_del(undone, KEY_OF(file->path)) == 0;
    if (file->old_path) changed |= json_object_del(undone, KEY_OF(file->old_path)) == 0;
  }
  if (changed) save_stored(box, "undone.json", json_incref(undone), NULL);
  json_decref(undone);
}

typedef struct rewinding {
  abx_box *box;
  const abx__journal *journal;
} rewinding;

static int rewind_edit(const rewinding *work, const abx__record *record, const abx__edit *edit,
                       abx__baseline *baseline, abx__error *error) {
  abx__opened base = {0};
  int rc = abx__has_content(&edit->base)
               ? abx__record_open_content(work->journal, record->name, &edit->base, &base, error)
               : 0;
  if (rc == 0) rc = abx__baseline_set(baseline, edit->path, &base.content, error);
  abx__opened_close(&base);
  return rc;
}

static int rewind_record(void *user, const abx__record *record, abx__error *error) {
  const rewinding *work = user;
  ABX__TRY(abx__moves_forget(json_object_get(record->facts, "branches"),
                             abx__workspace_store(work->box), error));
  json_t *undone = load_stored(work->box, "undone.json");
  if (!undone) undone = json_object();
  abx__baseline *baseline = NULL;
  int rc = abx__baseline_open(abx__workspace_store(work->box), &baseline, error);
  for (size_t i = 0; rc == 0 && i < record->edits.count; i++) {
    const abx__edit *edit = &record->edits.items[i];
    if (!edit->has_base) continue;
    rc = json_object_set_new(undone, KEY_OF(edit->path), json_true()) < 0
             ? abx__fail_memory(error)
             : rewind_edit(work, record, edit, baseline, error);
  }
  if (rc == 0) rc = save_stored(work->box, "undone.json", json_incref(undone), error);
  if (rc == 0) rc = abx__baseline_commit(baseline, error);
  abx__baseline_close(baseline);
  json_decref(undone);
  return rc;
}

int abx__export_rewind(abx_box *box, const abx__journal *journal, abx__error *error) {
  ABX__TRY(abx__export_pending_settle(box, journal, error));
  rewinding work = {box, journal};
  /* In the order of the undos: what a box has inherited is older than its own exports. */
  ABX__TRY(abx__journal_take_undone(journal, box->id, rewind_record, &work, error));
  return abx__inherited_take_undone(journal, abx__workspace_store(box), rewind_record, &work,
                                    error);
}

int abx__export_hold(abx_box *box, abx__job *job, abx__journal *journal, abx__error *error) {
  const char *root = abx__workspace_root(box), *data = box->ctx->folders.data;
  *journal = (abx__journal){.root = -1, .lock = -1};
  if (!root || !abx__journal_exists(data, root)) return 0;
  ABX__TRY(abx__journal_open(journal, job, data, root, error));
  return abx__export_rewind(box, journal, error);
}

int abx__export_catch_up(abx_box *box, abx__job *job, abx__error *error) {
  abx__journal journal;
  int rc = abx__export_hold(box, job, &journal, error);
  abx__journal_close(&journal);
  return rc;
}

/* ---- The part -------------------------------------------------------------------------------- */

static int undo(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  const char *folder = abx__json_string(op->options, "folder"), *data = op->ctx->folders.data;
  abx__undo_options options = {.dry_run = abx__json_bool(op->options, "dry_run"),
                               .skip_edited = abx__json_bool(op->options, "skip_edited")};
  abx__journal journal;
  int rc = abx__journal_open(&journal, job, data, folder ? folder : ".", error);
  if (rc == 0)
    rc = abx__json_bool(op->options, "list") ? abx__journal_history(&journal, result, error)
                                             : abx__journal_undo(&journal, options, result, error);
  abx__journal_close(&journal);
  return rc;
}

static void method_undo(abx_op *op) { abx__op_run_job(op, undo, NULL); }

static int open_part(abx_box *box, abx__error *error) {
  if (box->options.sync) {
    if (!box->settings.has_workspace || box->settings.workspace.read_only)
      return abx__fail(error, ABX_EINVAL, "sync needs a workspace that is not read-only");
  }
  box->exports = calloc(1, sizeof *box->exports);
  return box->exports ? 0 : abx__fail_memory(error);
}

static void close_part(abx_box *box) {
  free(box->exports);
  box->exports = NULL;
}

const abx__method abx__export_methods[] = {
    {"changes", "set:string shown:bool check:bool paths:list", ABX__NEEDS_PARTS,
     abx__method_changes},
    {"patch", "set:string paths:list files:list allowed_only:bool brief:bool", ABX__NEEDS_PARTS,
     abx__method_patch},
    {"content", "set:string! path:string! side:string", ABX__NEEDS_PARTS, abx__method_content},
    {"export",
     "set:string latest:bool paths:list files:list risky:list overwrite:list hunks:array "
     "dry_run:bool",
     ABX__NEEDS_PARTS, abx__method_export, .exports = true},
    {"copy_out", "path:string! to:string! user:string overwrite:bool risky:bool", ABX__NEEDS_PARTS,
     abx__method_copy_out},
    {"sync_out", "unless:string deleted:int", ABX__NEEDS_NOTHING, abx__method_sync_out,
     .exports = true, .is_internal = true},
    {"undo", "folder:string dry_run:bool skip_edited:bool list:bool", ABX__NEEDS_NO_BOX,
     method_undo},
    {0},
};

const abx__part abx__export_part = {.open = open_part,
                                    .close = close_part,
                                    .purposes = ABX__FOR_COMMANDS & ~ABX__FOR_SETUP,
                                    .attach = abx__sync_attach,
                                    .stopping = abx__sync_stopping,
                                    .detach = abx__sync_detach};
