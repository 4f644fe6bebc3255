/* Reads and writes a journal's records on disk. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/text.h"
#include "os/open.h"
#include "workspace/apply/inherited.h"
#include "workspace/apply/journal.h"

enum { NUMBER_DIGITS = 10, SYNC_JOIN_SECONDS = 15 * 60 };

static int is_record(const char *name) {
  return strspn(name, "0123456789") == NUMBER_DIGITS && name[NUMBER_DIGITS] == '.' &&
         strlen(name) < ABX__RECORD_NAME_SIZE;
}

bool abx__record_is_undone(const char *name) { return strstr(name, ".undone-"); }

static int collect_name(void *user, int folder, const char *name) {
  (void)folder;
  json_t *names = user;
  if (!is_record(name)) return 0;
  size_t at = json_array_size(names);
  while (at > 0 && strcmp(json_string_value(json_array_get(names, at - 1)), name) > 0) at--;
  return json_array_insert_new(names, at, abx__json_text(name));
}

json_t *abx__journal_names(const abx__journal *journal, abx__error *error) {
  json_t *names = json_array();
  int folder = open(journal->folder, ABX__O_HANDLE | O_DIRECTORY | O_CLOEXEC);
  if (!names || folder < 0 || abx__each_name(folder, collect_name, names) < 0) {
    abx__fail_errno(error, "cannot read the journal %s", ABX__SHOWN(journal->folder));
    json_decref(names);
    names = NULL;
  }
  abx__close(&folder);
  return names;
}

int abx__journal_load(const abx__journal *journal, const char *name, abx__record *out,
                      abx__error *error) {
  *out = (abx__record){0};
  snprintf(out->name, sizeof out->name, "%s", name);
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/%s/record.json", journal->folder, name));
  ABX__TRY(abx__json_load(path, ABX__RECORD_VERSION, &out->facts, error));

  const char *token = abx__json_string(out->facts, "token");
  int rc = token && strlen(token) <= 16 && !strchr(token, '/')
               ? abx__edits_from_json(json_object_get(out->facts, "edits"), &out->edits, error)
               : abx__fail(error, ABX_EPROTO, "it has no token");
  json_object_del(out->facts, "edits");
  return rc < 0 ? abx__fail(error, rc, "cannot use %s: %s", ABX__SHOWN(path), error->text) : 0;
}

int abx__journal_save(const abx__journal *journal, const abx__record *record, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/%s/record.json", journal->folder, record->name));
  if (json_object_set_new(record->facts, "edits", abx__edits_to_json(&record->edits)) < 0)
    return abx__fail_memory(error);
  int rc = abx__json_save(path, record->facts, ABX__RECORD_VERSION, true, error);
  json_object_del(record->facts, "edits");
  return rc;
}

void abx__record_free(abx__record *record) {
  json_decref(record->facts);
  record->facts = NULL;
  abx__edits_free(&record->edits);
}

static void flush_folder(const char *path) {
  int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (fd >= 0) fsync(fd);
  abx__close(&fd);
}

int abx__record_rename(const abx__journal *journal, abx__record *record, const char *name,
                       abx__error *error) {
  char from[PATH_MAX], to[PATH_MAX];
  ABX__TRY(abx__path(from, error, "%s/%s", journal->folder, record->name));
  ABX__TRY(abx__path(to, error, "%s/%s", journal->folder, name));
  flush_folder(from);
  if (rename(from, to) < 0)
    return abx__fail_errno(error, "cannot write the journal %s", ABX__SHOWN(journal->folder));
  snprintf(record->name, sizeof record->name, "%s", name);
  flush_folder(journal->folder);
  return 0;
}

/* Renames it first, so that a crash never leaves half a record. */
int abx__record_remove(const abx__journal *journal, const char *name, abx__error *error) {
  char path[PATH_MAX], trash[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/%s", journal->folder, name));
  ABX__TRY(abx__path(trash, error, "%s/trash", journal->folder));
  ABX__TRY(abx__remove_tree(trash, error));
  ABX__TRY(abx__remove_tree(rename(path, trash) == 0 ? trash : path, error));
  abx__journal_sweep(journal);
  return 0;
}

/* ---- Joining the records of --sync ----------------------------------------------------------- */

static bool same_fact(const abx__record *a, const abx__record *b, const char *key) {
  return json_equal(json_object_get(a->facts, key), json_object_get(b->facts, key));
}

static bool is_older_version(const abx__record *record) {
  return abx__json_int(record->facts, "version", ABX__RECORD_VERSION) < ABX__RECORD_VERSION;
}

/* Whether `next` carries on where `last` ended, so that one undo for both loses no edit. */
static bool continues(const abx__record *last, const abx__record *next) {
  int64_t age = abx__json_int(next->facts, "time", 0) - abx__json_int(last->facts, "time", 0);
  if (!same_fact(last, next, "box_id") || age > SYNC_JOIN_SECONDS) return false;
  if (is_older_version(last) || is_older_version(next)) return false;
  for (size_t i = 0; i < next->edits.count; i++) {
    const abx__edit *edit = &next->edits.items[i];
    const abx__edit *earlier = abx__edits_find(&last->edits, edit->path, strlen(edit->path));
    if (earlier && !abx__same_state(&earlier->after, &edit->before)) return false;
  }
  return true;
}

/* Such as a temporary file that one round added and a later one deleted. */
static void drop_passing_files(abx__edits *edits) {
  size_t kept = 0;
  for (size_t i = 0; i < edits->count; i++) {
    const abx__edit *edit = &edits->items[i];
    if (edit->before.kind || edit->after.kind || edit->base.kind)
      edits->items[kept++] = *edit;
    else
      free(edit->path);
  }
  edits->count = edits->sorted = kept;
}

static int absorb(const abx__journal *journal, abx__record *last, const abx__record *next) {
  for (size_t i = 0; i < next->edits.count; i++) {
    const abx__edit *edit = &next->edits.items[i];
    abx__edit *joined = abx__edits_find(&last->edits, edit->path, strlen(edit->path));
    if (!joined) {
      if (!(joined = abx__edits_add(&last->edits, edit->path, strlen(edit->path))))
        return ABX_ENOMEM;
      ABX__TRY(abx__record_share_content(journal, next->name, last->name, &edit->before));
      joined->before = edit->before;
    }
    if (!joined->has_base) {
      ABX__TRY(abx__record_share_content(journal, next->name, last->name, &edit->base));
      joined->has_base = edit->has_base;
      joined->base = edit->base;
    }
    joined->after = edit->after;
  }
  abx__edits_sort(&last->edits);
  drop_passing_files(&last->edits);
  if (json_object_set(last->facts, "token", json_object_get(next->facts, "token")) < 0)
    return ABX_ENOMEM;
  return abx__journal_save(journal, last, NULL);
}

static bool join(const abx__journal *journal, const char *last_name, const abx__record *next) {
  abx__record last;
  abx__error ignored;
  bool joined = abx__journal_load(journal, last_name, &last, &ignored) == 0 &&
                (same_fact(&last, next, "token") ||
                 (continues(&last, next) && !abx__record_is_inherited(journal, last_name) &&
                  absorb(journal, &last, next) == 0));
  abx__record_free(&last);
  return joined;
}

/* ---- Filing ---------------------------------------------------------------------------------- */

/* Leaves room for one more record of this kind. */
static void trim(const abx__journal *journal, const json_t *names, const char *kind, size_t kept) {
  size_t seen = 1;
  for (size_t i = json_array_size(names); i-- > 0;) {
    const char *name = json_string_value(json_array_get(names, i));
    if (abx__starts_with(name + NUMBER_DIGITS + 1, kind) && ++seen > kept)
      abx__record_remove(journal, name, NULL);
  }
}

static int file_after(const abx__journal *journal, abx__record *record, const json_t *names,
                      abx__error *error) {
  const char *last = json_string_value(json_array_get(names, json_array_size(names) - 1));
  const char *undoes = abx__json_string(record->facts, "undoes");
  const char *box_id = abx__json_string(record->facts, "box_id");
  bool sync = abx__json_bool(record->facts, "sync");
  if (undoes && is_record(undoes) && !strchr(undoes, '/')) {
    if (abx__record_is_inherited(journal, undoes))
      ABX__TRY(abx__record_mark_inherited(journal, record->name, error));
    ABX__TRY(abx__record_remove(journal, undoes, error));
  }
  if (undoes ? !box_id
             : sync && last && abx__ends_with(last, ".sync") && join(journal, last, record))
    return abx__record_remove(journal, record->name, error);

  char name[ABX__RECORD_NAME_SIZE];
  const char *kind = undoes ? "undone-" : sync ? "sync" : "export";
  snprintf(name, sizeof name, "%0*llu.%s%.32s", NUMBER_DIGITS,
           (last ? strtoull(last, NULL, 10) : 0) + 1, kind, undoes ? box_id : "");
  ABX__TRY(abx__record_rename(journal, record, name, error));
  trim(journal, names, kind, sync && !undoes ? ABX__KEPT_SYNCS : ABX__KEPT_EXPORTS);
  return 0;
}

int abx__record_file(const abx__journal *journal, abx__record *record, abx__error *error) {
  json_t *names = abx__journal_names(journal, error);
  int rc = names ? file_after(journal, record, names, error) : error->code;
  json_decref(names);
  return rc;
}
