/* Builds an export's result and its audit records. */
#include <stdio.h>
#include <stdlib.h>

#include "box/changes/export_part.h"
#include "box/changes/workspace.h"
#include "core/text.h"
#include "workspace/branch/unsaved.h"
#include "workspace/copy_in/scan.h"
#include "workspace/diff/patch.h"
#include "workspace/git/libgit.h"
#include "workspace/git/repository.h"
#include "workspace/path/paths.h"
#include "workspace/sets/store.h"

enum { MAX_AUDITED_FILES = 1000, MAX_NOTES = 50, MAX_HEADS = 1000, SUBJECTS_SHOWN = 3 };

static json_t *text_or_none(const char *text) { return text ? abx__json_text(text) : NULL; }

static json_t *mode_text(uint32_t mode) {
  char text[16];
  snprintf(text, sizeof text, "%o", mode);
  return mode ? json_string(text) : NULL;
}

static json_t *describe(const abx__file *file, const abx__diff_counts *counts, const char *set) {
  bool conflict = file->outlook == ABX__CONFLICT;
  uint32_t mode = file->after.mode ? file->after.mode : file->before.mode;
  return json_pack("{so ss so* ss sI sI so* so* sb sI sI sI so sb so* sb so* sb ss}", "path",
                   abx__json_text(file->path), "change", file->change, "old_path",
                   text_or_none(file->old_path), "type", mode == ABX__MODE_LINK ? "link" : "file",
                   "size", (json_int_t)file->after.size, "old_size", (json_int_t)file->before.size,
                   "mode", mode_text(file->after.mode), "old_mode", mode_text(file->before.mode),
                   "binary", counts->binary, "added", (json_int_t)counts->added, "removed",
                   (json_int_t)counts->removed, "hunks", (json_int_t)counts->hunks, "risks",
                   file->risks ? json_incref(file->risks) : json_array(), "conflict", conflict,
                   "conflict_reason", text_or_none(conflict ? file->reason : NULL), "merge",
                   file->outlook == ABX__MERGES, "denied", text_or_none(file->denied), "exported",
                   file->outlook == ABX__EXPORTED, "set", set);
}

static void add_note(json_t *notes, const char *path, const char *text) {
  if (json_array_size(notes) < MAX_NOTES)
    json_array_append_new(notes, json_pack("{so ss}", "path", abx__json_text(path), "text", text));
}

/* False only if the box has a copy of the repository in that folder, and the host's lacks the
 * commit. */
static bool host_may_have(const json_t *facts, const char *folder, const char *commit) {
  abx__oid id;
  abx__odb *objects = abx__repository_objects(abx__copied_repository(facts, folder));
  bool lacks = objects && abx__oid_parse(commit, abx__odb_id_size(objects), &id) &&
               !abx__odb_has(objects, &id);
  abx__odb_free(objects);
  return !lacks;
}

static void note_hidden(json_t *notes, const json_t *hidden) {
  abx__mentions names = {0};
  for (size_t i = 0; i < json_array_size(hidden); i++) {
    const char *path = json_string_value(json_array_get(hidden, i));
    if (path && !abx__is_tool_cache(path)) abx__mention(&names, path);
  }
  char *text = names.count
                   ? abx__format("what the box's own rules hide stays there unless you name it: %s",
                                 abx__mentions_text(&names))
                   : NULL;
  if (text) add_note(notes, ".gitignore", text);
  free(text);
  abx__buf_free(&names.text);
}

/* Such as `2 commits that you lack ("Test it", "Fix it")`. */
static void add_commits(abx__buf *text, const json_t *ref) {
  const json_t *commits = json_object_get(ref, "commits");
  size_t count = json_array_size(commits);
  bool more = abx__json_bool(ref, "more");
  if (!count || !strcmp(abx__json_string_or_empty(ref, "ref"), "refs/stash")) {
    abx__buf_text(text, "work that you lack");
    return;
  }
  abx__buf_printf(text, "%s%zu commit%s that you lack (", more ? "more than " : "", count,
                  count == 1 ? "" : "s");
  for (size_t i = 0; i < ABX__MIN(count, (size_t)SUBJECTS_SHOWN); i++) {
    const char *subject = abx__json_string_or_empty(json_array_get(commits, i), "subject");
    abx__buf_printf(text, "%s\"%s\"", i ? ", " : "",
                    abx__escape_into((char[64]){0}, 64, subject, strlen(subject)));
  }
  abx__buf_text(text, count > SUBJECTS_SHOWN ? ", ...)" : ")");
}

static void note_ref(json_t *notes, const abx_box *box, const json_t *facts, json_t *ref) {
  abx__mentions name = {0};
  abx__buf text = {0}, command = {0};
  abx__mention_ref(&name, ref);
  abx__buf_printf(&text, "%s has ", abx__mentions_text(&name));
  add_commits(&text, ref);
  if (abx__advise_on_ref(facts, ref, box->name, &command) && !command.bad) {
    abx__buf_printf(&text, "; get %s with: %s",
                    json_array_size(json_object_get(ref, "commits")) > 1 ? "them" : "it",
                    (char *)command.data);
    abx__json_set_text(ref, "command", (char *)command.data);
  }
  if (!text.bad) add_note(notes, ".git", (const char *)text.data);
  abx__buf_free(&command);
  abx__buf_free(&text);
  abx__buf_free(&name.text);
}

/* What the guest has hidden or done to repositories, which no file of the set shows. */
static json_t *notes_of(const abx_box *box, const abx__changeset *set, json_t *unsaved) {
  const char *store = abx__workspace_store(box);
  json_t *notes = json_array(), *facts = NULL;
  if (json_array_size(set->refs)) abx__store_load_facts(store, &facts, NULL);
  json_t *refs = abx__unsaved_refs(store, facts, set, NULL);
  for (size_t i = 0; i < ABX__MIN(json_array_size(refs), (size_t)MAX_NOTES); i++) {
    note_ref(notes, box, facts, json_array_get(refs, i));
    json_array_append(unsaved, json_array_get(refs, i));
  }
  json_decref(refs);
  if (!set->by_name) note_hidden(notes, set->hidden);
  for (size_t i = 0; i < json_array_size(set->new_repositories); i++) {
    const char *folder = json_string_value(json_array_get(set->new_repositories, i));
    if (folder)
      add_note(notes, *folder ? folder : ".", "a new repository; its history stays in the box");
  }
  for (size_t i = 0, heads = 0; i < json_array_size(set->refs); i++) {
    const json_t *ref = json_array_get(set->refs, i);
    const char *folder = abx__json_string(ref, "repository"), *name = abx__json_string(ref, "ref");
    if (!folder || !*folder || !name || strcmp(name, "HEAD") != 0) continue;
    if (++heads > MAX_HEADS) break;
    const char *id = abx__guest_ref(set, folder, "HEAD");
    if (id && strlen(id) == 40 && !host_may_have(facts, folder, id))
      add_note(notes, folder, "it points to a commit that the host lacks");
  }
  json_decref(facts);
  return notes;
}

int abx__report_changes(const abx_box *box, const abx__changeset *set, const abx__listing *listing,
                        abx__job *job, json_t **out, abx__error *error) {
  json_t *files = json_array(), *refs = json_array();
  json_int_t added = 0, removed = 0, risky = 0, conflicts = 0, held = 0;
  int rc = 0;
  for (size_t i = 0; rc == 0 && i < listing->count; i++) {
    const abx__file *file = &listing->files[i];
    if (!file->selected || abx__file_is_settled(file)) continue;
    abx__job_progress(job, "comparing", i, listing->count, "files");
    abx__diff_counts counts = {0};
    rc = abx__job_cancelled(job) ? abx__fail(error, ABX_ECANCELED, "cancelled")
                                 : abx__diff_count(file, &counts, error);
    if (rc == 0 && json_array_append_new(files, describe(file, &counts, set->id)) < 0)
      rc = abx__fail_memory(error);
    added += (json_int_t)counts.added;
    removed += (json_int_t)counts.removed;
    risky += file->risks != NULL;
    conflicts += file->outlook == ABX__CONFLICT;
    held += abx__file_hold(file, NULL) != NULL;
  }
  if (rc == 0)
    *out = json_pack("{ss so sI sI sI sI sI sO so sO}", "set", set->id, "folder",
                     abx__json_text(abx__workspace_root(box)), "added", added, "removed", removed,
                     "risky", risky, "conflicts", conflicts, "held", held, "files", files, "notes",
                     notes_of(box, set, refs), "refs", refs);
  json_decref(refs);
  json_decref(files);
  return rc < 0 || *out ? rc : abx__fail_memory(error);
}

json_t *abx__report_held(const abx__listing *listing) {
  json_t *held = json_array();
  abx__buf reason = {0};
  for (size_t i = 0; held && i < listing->count; i++) {
    const abx__file *file = &listing->files[i];
    abx__buf_clear(&reason);
    const char *why =
        file->selected && file->outlook != ABX__EXPORTED ? abx__file_hold(file, &reason) : NULL;
    if (why &&
        json_array_append_new(held, json_pack("{so ss ss so}", "path", abx__json_text(file->path),
                                              "change", file->change, "why", why, "reason",
                                              abx__json_bytes(reason.data, reason.len))) < 0) {
      json_decref(held);
      held = NULL;
    }
  }
  abx__buf_free(&reason);
  return held;
}

int abx__report_export(const abx__changeset *set, const abx__listing *listing, json_t **out,
                       abx__error *error) {
  json_t *applied = json_array();
  json_int_t left = 0;
  bool failed = false;
  for (size_t i = 0; i < listing->count; i++) {
    const abx__file *file = &listing->files[i];
    left += file->outlook != ABX__EXPORTED && (!file->selected || (file->taken && file->partial));
    if (file->taken && !file->on_host)
      failed |=
          json_array_append_new(
              applied, json_pack("{so ss so* sb sb}", "path", abx__json_text(file->path), "change",
                                 file->change, "old_path", text_or_none(file->old_path), "merged",
                                 file->outlook == ABX__MERGES, "partial", file->partial)) < 0;
  }
  *out = json_pack("{ss so so sI si}", "set", set->id, "applied", applied, "held",
                   abx__report_held(listing), "left", left, "newer", 0);
  return failed || !*out ? abx__fail_memory(error) : 0;
}

static void audit_files(abx_box *box, json_t *files, const char *verdict, json_t *set) {
  for (size_t i = 0; i < ABX__MIN(json_array_size(files), (size_t)MAX_AUDITED_FILES); i++) {
    json_t *file = json_array_get(files, i);
    abx__audit_write(
        box->audit, "export",
        json_pack("{ss sO* sO* sO sO* sO*}", "verdict", verdict, "rule",
                  json_object_get(file, "why"), "reason", json_object_get(file, "reason"), "path",
                  json_object_get(file, "path"), "change", json_object_get(file, "change"), "set",
                  set));
  }
}

void abx__report_audit(abx_box *box, json_t *result) {
  json_t *applied = json_object_get(result, "applied"), *held = json_object_get(result, "held");
  json_t *set = json_object_get(result, "set");
  if (json_array_size(applied) + json_array_size(held) == 0) return;
  audit_files(box, applied, "allow", set);
  audit_files(box, held, "deny", set);
  abx__audit_write(
      box->audit, "export",
      json_pack("{ss sO* sI sI sO*}", "event", "summary", "set", set, "applied",
                (json_int_t)json_array_size(applied), "held", (json_int_t)json_array_size(held),
                "patch", json_object_get(result, "patch")));
}
