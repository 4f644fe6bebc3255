/* Journals exports, so that each is all or nothing. An export is one record, whose folder is
 * renamed as it goes:
 *
 *   staging     copies of what will be displaced go into the record, and new content goes beside
 *               its destination under temporary names. After a crash: remove both.
 *   swapping    paths in the workspace are changing. After a crash: swap back.
 *   finishing   all have changed. After a crash: remove the temporary files and file the record.
 *
 * Each rename comes after a flush of what it vouches for, so this holds across a power cut too. */
#include "workspace/apply/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "core/text.h"
#include "loop/lock_wait.h"
#include "os/flush.h"
#include "workspace/apply/swap.h"

/* Up to this many files are flushed one by one; more, with their whole file system. */
enum { FEW_FILES = 200 };

static abx__swap swap_of(const abx__journal *journal, const abx__record *record) {
  return (abx__swap){.job = journal->job,
                     .root = journal->root,
                     .token = abx__json_string(record->facts, "token"),
                     .edits = &record->edits};
}

/* Brings a record in any of the three stages to its end. */
static int conclude(const abx__journal *journal, abx__record *record, abx__error *error) {
  abx__swap swap = swap_of(journal, record);
  if (!strcmp(record->name, "swapping")) {
    ABX__TRY(abx__record_upgrade(journal, record, error));
    ABX__TRY(abx__swap_back(&swap, error));
    abx__swap_flush(&swap, NULL);
    ABX__TRY(abx__record_rename(journal, record, "staging", error));
  }
  ABX__TRY(abx__swap_clean(&swap, error));
  if (!strcmp(record->name, "finishing")) return abx__record_file(journal, record, error);
  return abx__record_remove(journal, record->name, error);
}

static int recover(const abx__journal *journal, const char *stage, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/%s", journal->folder, stage));
  if (access(path, F_OK) < 0) return 0;

  abx__record record;
  int rc = abx__journal_load(journal, stage, &record, error);
  if (rc == ABX_ENOENT && !strcmp(stage, "staging"))
    rc = abx__record_remove(journal, stage, error);
  else if (rc == 0 && (rc = conclude(journal, &record, error)) == 0)
    abx__job_notice(journal->job, "export", "%s %s that was cut short in %s",
                    strcmp(stage, "finishing") ? "rolled back" : "finished",
                    json_object_get(record.facts, "undoes") ? "an undo" : "an export",
                    ABX__SHOWN(journal->workspace));
  abx__record_free(&record);
  if (rc < 0)
    return abx__fail(error, rc, "an export to %s was cut short and cannot be put right yet: %s",
                     ABX__SHOWN(journal->workspace), error->text);
  return 0;
}

static int folder_for(const char *data, const char *workspace, char out[PATH_MAX],
                      abx__error *error) {
  char key[ABX__HASH_HEX_SIZE];
  abx__hash_hex(workspace, strlen(workspace), key);
  return abx__path(out, error, "%s/journals/%.32s", data, key);
}

static int locate(abx__journal *journal, const char *data, const char *workspace,
                  abx__error *error) {
  if (!realpath(workspace, journal->workspace))
    return abx__fail_errno(error, "cannot find the workspace %s", ABX__SHOWN(workspace));
  return folder_for(data, journal->workspace, journal->folder, error);
}

static int take_lock(abx__journal *journal, abx__error *error) {
  char path[PATH_MAX], what[400];
  ABX__TRY(abx__path(path, error, "%s/lock", journal->folder));
  snprintf(what, sizeof what, "another export or refresh in %s", ABX__SHOWN(journal->workspace));
  int lock = abx__lock_waiting(journal->job, path, what, false, error);
  if (lock >= 0) journal->lock = lock;
  return lock < 0 ? lock : 0;
}

/* A failure here only keeps the journal from being pruned. */
static void note_folder(const abx__journal *journal) {
  char path[PATH_MAX];
  if (abx__path(path, NULL, "%s/" ABX__JOURNAL_FOLDER_FILE, journal->folder) < 0 ||
      access(path, F_OK) == 0)
    return;
  json_t *note = json_pack("{so}", "folder", abx__json_text(journal->workspace));
  if (note) abx__json_save(path, note, 1, false, NULL);
  json_decref(note);
}

int abx__journal_open(abx__journal *journal, abx__job *job, const char *data, const char *workspace,
                      abx__error *error) {
  *journal = (abx__journal){.job = job, .root = -1, .lock = -1};
  ABX__TRY(locate(journal, data, workspace, error));
  journal->root = open(journal->workspace, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (journal->root < 0)
    return abx__fail_errno(error, "cannot open the workspace %s", ABX__SHOWN(workspace));
  ABX__TRY(abx__make_folders(journal->folder, 0700, error));
  ABX__TRY(take_lock(journal, error));
  note_folder(journal);
  ABX__TRY(recover(journal, "staging", error));
  ABX__TRY(recover(journal, "swapping", error));
  return recover(journal, "finishing", error);
}

void abx__journal_close(abx__journal *journal) {
  abx__close(&journal->root);
  abx__close(&journal->lock);
}

bool abx__journal_exists(const char *data, const char *workspace) {
  abx__journal journal;
  return locate(&journal, data, workspace, NULL) == 0 && access(journal.folder, F_OK) == 0;
}

int abx__journal_follow(const char *data, const char *from, const char *to, abx__error *error) {
  char old[PATH_MAX], note[PATH_MAX];
  abx__journal journal;
  ABX__TRY(folder_for(data, from, old, error));
  ABX__TRY(locate(&journal, data, to, error));
  ABX__TRY(abx__path(note, error, "%s/" ABX__JOURNAL_FOLDER_FILE, journal.folder));
  json_t *names = abx__journal_names(&journal, NULL);
  bool has_own = json_array_size(names) > 0;
  json_decref(names);
  if (has_own || access(old, F_OK) != 0) return 0;
  ABX__TRY(abx__remove_tree(journal.folder, error));
  if (rename(old, journal.folder) != 0)
    return abx__fail_errno(error, "cannot move the journal %s", ABX__SHOWN(old));
  unlink(note);
  note_folder(&journal);
  return 0;
}

int abx__journal_settle(abx__job *job, const char *data, const char *workspace, abx__error *error) {
  if (!abx__journal_exists(data, workspace)) return 0;
  abx__journal journal;
  int rc = abx__journal_open(&journal, job, data, workspace, error);
  abx__journal_close(&journal);
  return rc;
}

int abx__journal_make_token(char out[ABX__TOKEN_SIZE], abx__error *error) {
  uint8_t random[ABX__TOKEN_SIZE / 2];
  ABX__TRY(abx__random(random, sizeof random, error));
  abx__hex(out, random, sizeof random);
  return 0;
}

int abx__journal_has_token(const abx__journal *journal, const char *token, abx__error *error) {
  json_t *names = abx__journal_names(journal, error);
  int rc = names ? 0 : error->code;
  for (size_t i = json_array_size(names); rc == 0 && i-- > 0;) {
    abx__record record;
    rc = abx__journal_load(journal, json_string_value(json_array_get(names, i)), &record, error);
    if (rc == 0) rc = strcmp(abx__json_string_or_empty(record.facts, "token"), token) == 0;
    abx__record_free(&record);
  }
  json_decref(names);
  return rc;
}

/* ---- Applying -------------------------------------------------------------------------------- */

typedef struct transaction {
  abx__journal *journal;
  abx__record record; /* borrows its edits */
  abx__content_source source;
  void *user;
  bool few;
} transaction;

/* Copies `content` into the record, unless the same is there already. */
static int keep(const transaction *work, const abx__edit *edit, const abx__state *state,
                const abx__content *content, abx__error *error) {
  abx__state copied = *state;
  int rc = abx__record_keep_content(work->journal, work->record.name, content, work->few, &copied,
                                    error);
  if (rc < 0)
    return abx__fail(error, rc, "cannot keep a copy of %s for undo in %s: %s",
                     ABX__SHOWN(edit->path), ABX__SHOWN(work->journal->folder), error->text);
  if (!abx__same_content(&copied, state))
    return abx__fail(error, ABX_ESTALE, "%s changed on the host just now; try again",
                     ABX__SHOWN(edit->path));
  return 0;
}

static int stage_edit(const transaction *work, size_t index, abx__error *error) {
  const abx__edit *edit = &work->record.edits.items[index];
  bool changes = !abx__same_state(&edit->before, &edit->after);
  abx__swap swap = swap_of(work->journal, &work->record);
  abx__opened before = {0}, base = {0}, after = {0};
  int rc = 0;
  if (changes && abx__has_content(&edit->before)) {
    rc = abx__open_content(work->journal->root, edit->path, &before, error);
    if (rc == 0) rc = keep(work, edit, &edit->before, &before.content, error);
  }
  if (rc == 0 && abx__has_content(&edit->base)) {
    rc = work->source(work->user, edit, &edit->base, &base, error);
    if (rc == 0) rc = keep(work, edit, &edit->base, &base.content, error);
  }
  if (rc == 0 && changes && abx__has_content(&edit->after)) {
    rc = work->source(work->user, edit, &edit->after, &after, error);
    if (rc == 0) rc = abx__swap_stage(&swap, index, &after.content, work->few, error);
  }
  abx__opened_close(&before);
  abx__opened_close(&base);
  abx__opened_close(&after);
  return rc;
}

static int flush(const transaction *work, abx__error *error) {
  const abx__journal *journal = work->journal;
  abx__swap swap = swap_of(journal, &work->record);
  if (work->few) return abx__swap_flush(&swap, error);
  struct stat workspace, own;
  bool shared = fstat(journal->root, &workspace) == 0 && fstat(journal->lock, &own) == 0 &&
                workspace.st_dev == own.st_dev;
  if (abx__flush_file_system(journal->root) < 0 ||
      (!shared && abx__flush_file_system(journal->lock) < 0))
    return abx__fail_errno(error, "cannot write to %s", ABX__SHOWN(journal->workspace));
  return 0;
}

static int run(transaction *work, abx__error *error) {
  abx__journal *journal = work->journal;
  abx__record *record = &work->record;
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/%s", journal->folder, record->name));
  ABX__TRY(abx__make_folders(path, 0700, error));
  ABX__TRY(abx__journal_save(journal, record, error));
  for (size_t i = 0; i < record->edits.count; i++) {
    if (abx__job_cancelled(journal->job)) return abx__fail(error, ABX_ECANCELED, "cancelled");
    abx__job_progress(journal->job, "writing the changes", i, record->edits.count, "files");
    ABX__TRY(stage_edit(work, i, error));
  }
  ABX__TRY(flush(work, error));
  ABX__TRY(abx__record_rename(journal, record, "swapping", error));

  abx__swap swap = swap_of(journal, record);
  ABX__TRY(abx__swap_all(&swap, error));
  ABX__TRY(flush(work, error));
  return abx__record_rename(journal, record, "finishing", error);
}

static json_t *facts_of(const abx__journal *journal, const abx__record_info *info) {
  const char *token = info->token;
  char fresh[ABX__TOKEN_SIZE];
  if (!token && abx__journal_make_token(fresh, NULL) < 0) return NULL;
  if (!token) token = fresh;
  return json_pack("{ss sI so so so so sb ss* sO*}", "token", token, "time", (json_int_t)time(NULL),
                   "workspace", abx__json_text(journal->workspace), "box",
                   abx__json_text(info->box), "box_id", abx__json_text(info->box_id), "patch",
                   abx__json_text(info->patch), "sync", info->sync, "undoes", info->undoes,
                   "branches", info->branches);
}

int abx__journal_apply(abx__journal *journal, const abx__edits *edits, const abx__record_info *info,
                       abx__content_source source, void *user, abx__error *error) {
  transaction work = {
      .journal = journal,
      .record = {.name = "staging", .facts = facts_of(journal, info), .edits = *edits},
      .source = source,
      .user = user,
      .few = edits->count <= FEW_FILES};
  if (!work.record.facts) return abx__fail_memory(error);

  int rc = run(&work, error);
  bool untouched = !strcmp(work.record.name, "staging");
  abx__error later;
  bool concluded = conclude(journal, &work.record, &later) == 0;
  json_decref(work.record.facts);
  if (rc == 0 && !concluded)
    abx__job_notice(journal->job, "export", "%s; the next command will tidy up", later.text);
  if (rc == 0) return 0;
  return abx__fail(error, rc, "%s. %s", error->text,
                   concluded || untouched ? "Nothing was changed"
                                          : "The next diff, export or undo will roll this back");
}
