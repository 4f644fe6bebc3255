/* Declares what the files of the export part share. */
#pragma once

#include "box/changes/export.h"
#include "workspace/apply/plan.h"
#include "workspace/risks/risks.h"

struct abx__export_state {
  struct abx__sync *sync; /* while a box with the option `sync` is running */
};

/* ---- What the box remembers (export.c). Blocking. -------------------------------------------- */

/* The set that `diff` last showed, or "". `tried` says that an export has been through it. */
typedef struct abx__shown {
  char id[ABX__SET_ID_SIZE];
  bool tried;
} abx__shown;

abx__shown abx__shown_load(const abx_box *box);
int abx__shown_save(const abx_box *box, const char *id, bool tried, abx__error *error);

/* abx__export_catch_up() for a journal that is open. */
int abx__export_rewind(abx_box *box, const abx__journal *journal, abx__error *error);
/* Flags the files that a crash may have damaged, and with `syncs` those whose export was undone,
 * which must not go straight back. */
int abx__undone_flag(const abx_box *box, abx__listing *listing, bool syncs, abx__error *error);
/* Forgets that of the files that have been taken. */
void abx__undone_forget(const abx_box *box, const abx__listing *listing);

/* ---- The baseline after an export (export_pending.c). Blocking. ------------------------------ */

/* Sets it for each file that is taken. */
int abx__export_move_baseline(const abx__listing *listing, abx__baseline *baseline,
                              abx__error *error);
/* Notes an export before the host changes. `hunks` is that option, or NULL. */
int abx__export_pending_save(const abx_box *box, const char *token, const char *set,
                             const abx__listing *listing, json_t *hunks, abx__error *error);
void abx__export_pending_clear(const abx_box *box);
/* Moves the baseline for an export that was noted and has happened, and drops the note. */
int abx__export_pending_settle(const abx_box *box, const abx__journal *journal, abx__error *error);

/* ---- Checks (export_check.c) ----------------------------------------------------------------- */

/* Fails unless the box has a policy to put exports to. */
int abx__export_need_policy(const abx_box *box, abx__error *error);
/* Of a box with a workspace. Its changes can still be shown when the folder has moved or gone. */
bool abx__export_folder_is_gone(const abx_box *box);
int abx__export_need_folder(const abx_box *box, abx__error *error);
/* A copy of the box's placeholders for a job. */
json_t *abx__export_placeholders(abx_box *box);
/* Blocking. Adds the box's settings and folders, and by default its workspace, to `rules`. */
int abx__export_find_risks(const abx_box *box, abx__risk_rules rules, abx__listing *listing,
                           abx__job *job, abx__error *error);
/* Puts each selected file to on_export and sets `denied`. `done` is called once, maybe at once. */
void abx__export_judge(abx_op *op, abx__listing *listing,
                       void (*done)(void *user, const abx__error *error), void *user);

/* ---- Choosing (export_select.c). Blocking. --------------------------------------------------- */

/* Applies the options paths, files, risky, overwrite and hunks to the plan's listing. With
 * `strict`, a path that names no change is ABX_ENOENT. */
int abx__export_select(abx__export_plan *plan, const json_t *options, bool strict,
                       abx__error *error);
/* Sets accept_risks on what the list `paths` names. */
int abx__export_accept(abx__listing *listing, const json_t *paths, abx__error *error);
/* The option `paths` as a list for abx__workspace_freeze(). */
int abx__export_asked_for(const json_t *options, json_t **out, abx__error *error);

/* ---- Results (export_report.c) --------------------------------------------------------------- */

/* Blocking. The result of `changes`. */
int abx__report_changes(const abx_box *box, const abx__changeset *set, const abx__listing *listing,
                        abx__job *job, json_t **out, abx__error *error);
/* [{path, why, reason}] for the selected files that are held back; NULL when out of memory. */
json_t *abx__report_held(const abx__listing *listing);
/* Blocking. The result of `export`, so far without `newer` and `patch`. */
int abx__report_export(const abx__changeset *set, const abx__listing *listing, json_t **out,
                       abx__error *error);
/* On the loop. Writes the audit records for a result of `export`. */
void abx__report_audit(abx_box *box, json_t *result);

/* ---- Methods --------------------------------------------------------------------------------- */

void abx__method_changes(abx_op *op);
void abx__method_patch(abx_op *op);
void abx__method_content(abx_op *op);
void abx__method_export(abx_op *op);
void abx__method_sync_out(abx_op *op);
void abx__method_copy_out(abx_op *op);

/* ---- Sync (export_sync.c) -------------------------------------------------------------------- */

void abx__sync_attach(abx_box *box);
void abx__sync_stopping(abx_box *box);
void abx__sync_detach(abx_box *box);
/* Calls `then` once what sync would bring out is out; at once if the box does not sync. */
void abx__sync_flush(abx_box *box, void (*then)(void *user), void *user);
