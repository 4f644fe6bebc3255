/* Declares the journal of a host folder, which makes each export all or nothing and remembers it
 * for undo. Everything here blocks. */
#pragma once

#include "loop/job.h"
#include "workspace/apply/edits.h"

/* In each journal: {folder}, by which `prune` knows those of folders that are gone. */
#define ABX__JOURNAL_FOLDER_FILE "folder.json"

/* How many of each a folder's journal keeps. */
enum { ABX__KEPT_EXPORTS = 100, ABX__KEPT_SYNCS = 20 };

typedef struct abx__journal {
  abx__job *job;
  int root; /* the workspace */
  int lock;
  char workspace[PATH_MAX], folder[PATH_MAX];
} abx__journal;

/* Waits for any other export to `workspace`, then finishes or rolls back one that was cut short.
 * `data` is the context's data folder. Close it even after a failure. */
int abx__journal_open(abx__journal *journal, abx__job *job, const char *data, const char *workspace,
                      abx__error *error);
void abx__journal_close(abx__journal *journal);
bool abx__journal_exists(const char *data, const char *workspace);
/* Gives the journal of a folder that has moved to its new path, unless that has one already. */
int abx__journal_follow(const char *data, const char *from, const char *to, abx__error *error);
/* Opens and closes it, if there is one: call it before reading a workspace. */
int abx__journal_settle(abx__job *job, const char *data, const char *workspace, abx__error *error);

enum { ABX__TOKEN_SIZE = 13 };
/* A record's token is random. A record that is joined to an earlier one gives that its token. */
int abx__journal_make_token(char out[ABX__TOKEN_SIZE], abx__error *error);
/* 1 if a finished record has it, 0 if not, or an error. */
int abx__journal_has_token(const abx__journal *journal, const char *token, abx__error *error);

/* What a record says besides its edits. Any of the strings may be NULL. */
typedef struct abx__record_info {
  const char *token; /* by default a new one */
  const char *box, *box_id, *patch;
  bool sync;          /* it may be joined to the box's last record */
  const char *undoes; /* the record that it takes back */
  json_t *branches;   /* NULL, or the list that workspace/branch/moves.h describes */
} abx__record_info;

/* Opens the content of `state`, which is the edit's `after` or `base`. */
typedef int (*abx__content_source)(void *user, const abx__edit *edit, const abx__state *state,
                                   abx__opened *out, abx__error *error);

/* Makes all of the completed `edits`, or none. */
int abx__journal_apply(abx__journal *journal, const abx__edits *edits, const abx__record_info *info,
                       abx__content_source source, void *user, abx__error *error);

/* ---- Records --------------------------------------------------------------------------------- */

enum { ABX__RECORD_NAME_SIZE = 64, ABX__RECORD_VERSION = 2 };

/* A folder in the journal, with record.json and a copy of each `before` and `base`. */
typedef struct abx__record {
  char name[ABX__RECORD_NAME_SIZE];
  json_t *facts; /* token, time, box, box_id, patch, sync, undoes, branches */
  abx__edits edits;
} abx__record;

/* The names of the finished records, oldest first: NUMBER.export, .sync or .undone-BOX_ID. */
json_t *abx__journal_names(const abx__journal *journal, abx__error *error);
bool abx__record_is_undone(const char *name);
/* Free the record even after a failure. */
int abx__journal_load(const abx__journal *journal, const char *name, abx__record *out,
                      abx__error *error);
int abx__journal_save(const abx__journal *journal, const abx__record *record, abx__error *error);
void abx__record_free(abx__record *record);
/* Gives a record of version 1 today's hashes, in memory, where its files can still be found. */
int abx__record_upgrade(const abx__journal *journal, abx__record *record, abx__error *error);
int abx__record_rename(const abx__journal *journal, abx__record *record, const char *name,
                       abx__error *error);
int abx__record_remove(const abx__journal *journal, const char *name, abx__error *error);
/* Gives a record whose edits are all made its place among the finished ones. */
int abx__record_file(const abx__journal *journal, abx__record *record, abx__error *error);

/* ---- Their copies ---------------------------------------------------------------------------- */

int abx__record_content_path(const abx__journal *journal, const char *name, const abx__state *state,
                             char out[PATH_MAX], abx__error *error);
/* Copies `content` into the record under the hash in `state`, unless that is there already, and
 * then sets the hash of what was copied. */
int abx__record_keep_content(const abx__journal *journal, const char *name,
                             const abx__content *content, bool flush, abx__state *state,
                             abx__error *error);
int abx__record_open_content(const abx__journal *journal, const char *name, const abx__state *state,
                             abx__opened *out, abx__error *error);
/* Gives the record `to` a copy that `from` has, without taking more space. */
int abx__record_share_content(const abx__journal *journal, const char *from, const char *to,
                              const abx__state *state);
/* Deletes the pieces that no record has any more. */
void abx__journal_sweep(const abx__journal *journal);

/* ---- Undo ------------------------------------------------------------------------------------ */

typedef struct abx__undo_options {
  bool dry_run;
  bool skip_edited; /* leave what was edited since, rather than refuse */
} abx__undo_options;

/* Takes back the newest export. Result: box, time, patch, sync, files, skipped, remaining. */
int abx__journal_undo(abx__journal *journal, abx__undo_options options, json_t **result,
                      abx__error *error);
/* Result: a list of {box, time, patch, sync, files}, newest first. */
int abx__journal_history(const abx__journal *journal, json_t **result, abx__error *error);
/* Passes each undo of this box's exports to `take`, oldest first, and then forgets it. */
int abx__journal_take_undone(const abx__journal *journal, const char *box_id,
                             int (*take)(void *user, const abx__record *record, abx__error *error),
                             void *user, abx__error *error);
