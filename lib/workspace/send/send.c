/* Takes each repository of a box through the steps that send it the user's commits. */
#include <stdlib.h>

#include "core/text.h"
#include "workspace/branch/counterparts.h"
#include "workspace/branch/unsaved.h"
#include "workspace/copy_in/git_copy.h"
#include "workspace/git/refs.h"
#include "workspace/send/sending.h"

// NOLINTBEGIN(bugprone-macro-parentheses): `item` is a name
#define EACH(item, sender) \
  for (abx__sending *item = (sender)->items; item < (sender)->items + (sender)->count; item++)
// NOLINTEND(bugprone-macro-parentheses)

int abx__sending_path(const abx__sending *self, const char *name, char out[PATH_MAX]) {
  const char *top = self->repository->path;
  return abx__path(out, self->sender->error, "%s%s%s", top, *top ? "/" : "", name);
}

int abx__sending_is_scanned(const abx__sending *self, const char *path) {
  abx__sender *sender = self->sender;
  if (!sender->scanned) {
    sender->scanned = json_object();
    for (size_t i = 0; i < sender->scan->count; i++)
      if (json_object_set_nocheck(sender->scanned, sender->scan->items[i].path, json_true()))
        return abx__fail_memory(sender->error);
  }
  return json_object_get(sender->scanned, path) != NULL;
}

/* A box without the history gets only the branches that the user is on, or that it has had. */
static bool goes_in(const abx__sending *self, const char *name) {
  static const char heads[] = "refs/heads/";
  if (!strcmp(name, "HEAD")) return true;
  if (!json_object_get(self->copied, "made_up")) return abx__git_is_shared_ref(name);
  return abx__starts_with(name, heads) &&
         (!strcmp(name, self->branch) ||
          json_object_get(json_object_get(self->state, "refs"), name) ||
          json_object_get(json_object_get(self->copied, "branches"), name + strlen(heads)));
}

bool abx__sending_has_news(const abx__sending *self) {
  return !json_equal(self->refs, json_object_get(self->state, "refs")) ||
         strcmp(json_string_value(self->remotes),
                abx__json_string_or_empty(self->state, "remotes")) != 0;
}

static void recall_common(abx__sending *self) {
  const char *common = abx__json_string_or_empty(self->state, "common");
  if (strlen(common) < sizeof self->common) memcpy(self->common, common, strlen(common) + 1);
}

static int look_at_host(abx__sending *self) {
  abx__sender *sender = self->sender;
  const abx__repository *repository = self->repository;
  const char *name;
  json_t *value;
  self->state = abx__sent_get(sender->spec->store, sender->file, self->copied);
  self->refs = json_object();
  self->needed = json_object();
  self->remotes = json_object_get(self->copied, "made_up") ? json_string("")
                                                           : abx__git_remote_settings(repository);
  if (!self->state || !self->refs || !self->needed || !self->remotes)
    return abx__fail_memory(sender->error);
  ABX__TRY(abx__refs_read(repository, sender->spec->job, &self->all_refs, sender->error));
  const char *head = abx__json_string_or_empty(self->all_refs, "HEAD");
  self->branch = abx__starts_with(head, "ref: ") ? head + strlen("ref: ") : "";
  json_object_foreach(self->all_refs, name, value) {
    abx__oid id;
    bool is_alias =
        strcmp(name, "HEAD") != 0 && abx__starts_with(json_string_value(value), "ref: ");
    if (!is_alias && goes_in(self, name) &&
        abx__refs_resolve(repository, self->all_refs, name, &id) &&
        json_object_set_new_nocheck(self->refs, name,
                                    json_string(ABX__OID_TEXT(&id, repository->id_size))))
      return abx__fail_memory(sender->error);
  }
  self->remote = abx__repository_setting(repository, "remote." ABX__HOST_REMOTE ".url")
                     ? ABX__OTHER_HOST_REMOTE
                     : ABX__HOST_REMOTE;
  recall_common(self);
  self->operation = abx__send_operation(repository, self->copied);
  self->has_work = abx__sending_has_news(self) || self->operation ||
                   !abx__same_id(self->branch, abx__json_string(self->state, "branch")) ||
                   abx__json_bool(self->state, "retry") ||
                   json_object_size(json_object_get(self->state, "waiting"));
  return 0;
}

int abx__send_start(const abx__freeze_spec *spec, abx__scan *scan, const abx__store *store,
                    abx__sender **out, abx__error *error) {
  abx__sender *self = *out = calloc(1, sizeof *self);
  if (!self) return abx__fail_memory(error);
  *self = (abx__sender){spec, scan, store, error, json_incref(store->facts), json_object()};
  size_t copied = json_array_size(json_object_get(self->facts, "repositories"));
  if (!self->conflicts || !(self->items = calloc(copied + 1, sizeof *self->items)))
    return abx__fail_memory(error);
  if (copied) ABX__TRY(abx__sent_load(spec->store, &self->file, error));
  for (size_t i = 0; self->count < copied && i < scan->count; i++) {
    const abx__repository *repository = scan->items[i].repository;
    const json_t *facts = repository ? abx__copied_repository(self->facts, repository->path) : NULL;
    if (!facts || repository->problem.code || !repository->odb ||
        strcmp(repository->prefix, abx__json_string_or_empty(facts, "prefix")) != 0)
      continue;
    abx__sending *item = &self->items[self->count++];
    *item = (abx__sending){self, facts, repository, .shadow = {repository, spec->job, error}};
    ABX__TRY(look_at_host(item));
  }
  return 0;
}

bool abx__send_needs_guest(const abx__sender *sender) {
  EACH(item, sender) {
    if (item->has_work) return true;
  }
  return false;
}

/* Where the host's git cannot do its part, the files still go in. */
static int prepare(abx__sending *self) {
  abx__sender *sender = self->sender;
  size_t known = json_object_size(sender->counterparts);
  int rc = abx__shadow_open(&self->shadow, sender->spec->store,
                            abx__json_string(self->copied, "made_up"));
  if (rc == 0) rc = abx__sending_translate(self);
  /* An export must know every commit that was made up for the box, so this comes first. */
  if (rc == 0 && json_object_size(sender->counterparts) > known)
    return abx__counterparts_save(sender->spec->store, sender->counterparts, sender->error);
  if (rc == 0 || rc == ABX_ECANCELED || rc == ABX_ENOMEM) return rc;
  abx__job_notice(sender->spec->job, "workspace",
                  "warning: the commits of %s cannot go in, so only its files do: %s",
                  ABX__SHOWN(self->repository->top), sender->error->text);
  self->has_work = false;
  return 0;
}

int abx__send_commits(abx__sender *sender, const abx__changeset *set) {
  int moved = 0;
  if (!abx__send_needs_guest(sender)) return 0;
  ABX__TRY(abx__counterparts_load(sender->spec->store, &sender->counterparts, sender->error));
  EACH(item, sender) {
    if (item->has_work) ABX__TRY(prepare(item));
    if (item->has_work) ABX__TRY(abx__sending_read_box(item));
    /* The box may have deleted its repository. */
    item->has_work = item->has_work && json_object_get(item->box_refs, "HEAD");
    if (!item->has_work) continue;
    int rc = abx__sending_find_common(item, set);
    if (rc < 0) return rc;
    moved |= rc;
    ABX__TRY(abx__sending_refs(item, set));
  }
  return moved;
}

/* Returns as abx__send_track_merges(). */
static int track_merges(abx__sender *sender, const json_t *copied, const abx__changeset *set) {
  const abx__freeze_spec *spec = sender->spec;
  const char *head = abx__guest_ref(set, abx__json_string_or_empty(copied, "path"), "HEAD");
  if (!head || !abx__sent_may_be_merged(sender->file, copied, head)) return 0;
  abx__repository *repository;
  ABX__TRY(abx__repository_reopen(spec->job, copied, &repository, sender->error));
  if (!repository) return 0;
  abx__sending item = {sender, copied, repository, abx__sent_get(spec->store, sender->file, copied),
                       .shadow = {repository, spec->job, sender->error}};
  recall_common(&item);
  int rc = item.state
               ? abx__shadow_open(&item.shadow, spec->store, abx__json_string(copied, "made_up"))
               : abx__fail_memory(sender->error);
  if (rc == 0) rc = abx__sending_track_merges(&item, set, head);
  int saved = rc < 0 ? 0
              : abx__sent_put(sender->file, copied, item.state)
                  ? abx__sent_save(spec->store, sender->file, sender->error)
                  : abx__fail_memory(sender->error);
  abx__shadow_close(&item.shadow);
  json_decref(item.state);
  abx__repository_free(repository);
  return saved < 0 ? saved : rc;
}

int abx__send_track_merges(const abx__freeze_spec *spec, const abx__changeset *set,
                           abx__error *error) {
  abx__sender sender = {.spec = spec, .error = error};
  if (spec->only_named) return 0;
  int changed = 0, rc = abx__sent_load(spec->store, &sender.file, error);
  if (rc == 0 && json_object_size(sender.file))
    rc = abx__store_load_facts(spec->store, &sender.facts, error);
  const json_t *repositories = json_object_get(sender.facts, "repositories");
  for (size_t i = 0; rc == 0 && i < json_array_size(repositories); i++) {
    int result = track_merges(&sender, json_array_get(repositories, i), set);
    changed |= result > 0;
    /* The box's work must stay within reach when the user's repository cannot be read. */
    if (result == ABX_ECANCELED || result == ABX_ENOMEM)
      rc = result;
    else if (result < 0)
      abx__job_notice(spec->job, "workspace",
                      "warning: commits of yours that the box has merged may show as its own "
                      "changes: %s",
                      error->text);
  }
  json_decref(sender.facts);
  json_decref(sender.file);
  return rc < 0 ? rc : changed;
}

void abx__send_note_conflict(abx__sender *sender, const char *path) {
  json_object_set_nocheck(sender->conflicts, path, json_true());
}

int abx__send_follow(abx__sender *sender, const abx__changeset *set) {
  EACH(item, sender) {
    if (item->has_work) ABX__TRY(abx__sending_follow(item, set));
  }
  return 0;
}

abx__send_verdict abx__send_holds(abx__sender *sender, const char *path) {
  abx__send_verdict verdict = ABX__SEND_NOW;
  EACH(item, sender) {
    const char *top = item->repository->path;
    if (!item->has_work || (*top && !abx__path_within(path, top))) continue;
    if (item->is_paused) return ABX__SEND_LATER;
    if (!json_object_get(json_object_get(item->state, "waiting"), path)) continue;
    json_object_set_nocheck(item->needed, path, json_true());
    item->held++;
    verdict = item->obstacle.code ? ABX__SEND_BLOCKED : ABX__SEND_LATER;
  }
  return verdict;
}

static const char *short_name(const char *branch) {
  return abx__starts_with(branch, "refs/heads/") ? branch + strlen("refs/heads/") : branch;
}

static void describe_pause(const abx__sending *self, abx__buf *out) {
  if (self->operation) {
    abx__buf_printf(out,
                    "you are in the middle of %s, so sending files is paused until you have "
                    "finished or aborted it",
                    self->operation);
    return;
  }
  const char *given = abx__json_string(self->state, "branch");
  if (!given) given = abx__sending_box_branch(self);
  if (*self->branch)
    abx__buf_printf(out, "you have switched to the branch %s",
                    ABX__SHOWN(short_name(self->branch)));
  else
    abx__buf_text(out, "you have switched to a detached HEAD");
  abx__buf_printf(out,
                  ", so sending files is paused until you are back on %s, or the box runs 'git ",
                  *given ? ABX__SHOWN(short_name(given)) : "a detached HEAD");
  if (*self->branch)
    abx__buf_printf(out, "switch %s'", ABX__SHOWN(short_name(self->branch)));
  else
    abx__buf_printf(out, "switch --detach %s/HEAD'", self->remote);
}

static void describe_wait(const abx__sending *self, abx__buf *out) {
  const char *name = *self->branch ? short_name(self->branch) : "HEAD";
  if (!self->refs_moved) {
    abx__buf_text(out,
                  "your commits could not go in, since git is at work in the box or has left "
                  "a lock file there; try again");
    return;
  }
  abx__buf_printf(
      out, "the box's branch did not follow yours, since %s; merge or rebase on %s/%s there",
      self->obstacle.code                                        ? self->obstacle.text
      : strcmp(abx__sending_box_branch(self), self->branch) != 0 ? "it is on another branch"
      : self->went_back ? "it was reset to an earlier commit"
                        : "it has commits of its own",
      self->remote, ABX__SHOWN(name));
}

static json_t *describe(const abx__sending *self) {
  const char *path = self->repository->path;
  bool waits = !self->is_paused && (self->is_behind || !self->refs_moved);
  abx__buf note = {0};
  if (*path) abx__buf_printf(&note, "in %s, ", ABX__SHOWN(path));
  if (self->is_paused) describe_pause(self, &note);
  if (waits) describe_wait(self, &note);
  json_t *result = json_pack(
      "{so sI sI sI ss sI so*}", "path", abx__json_text(*path ? path : "."), "commits",
      (json_int_t)self->new_commits, "refs", (json_int_t)(self->refs_moved ? self->new_refs : 0),
      "settings", (json_int_t)(self->refs_moved ? self->new_settings : 0), "state",
      self->is_paused                            ? "paused"
      : !waits                                   ? "current"
      : self->obstacle.code || !self->refs_moved ? "blocked"
                                                 : "diverged",
      "waiting", (json_int_t)self->held, "note",
      self->is_paused || waits ? abx__json_bytes(note.data, note.len) : NULL);
  abx__buf_free(&note);
  return result;
}

/* A submodule's path has no edit of its own, and keeps waiting. */
static bool record(abx__sending *self) {
  json_t *waiting = json_object_get(self->state, "waiting"), *value;
  const char *path;
  void *next;
  json_object_foreach_safe(waiting, next, path, value) {
    if (!self->is_paused && !json_object_get(self->needed, path) &&
        !abx__copied_repository(self->sender->facts, path))
      json_object_del(waiting, path);
  }
  if (self->refs_moved && (json_object_set(self->state, "refs", self->refs) != 0 ||
                           json_object_set(self->state, "remotes", self->remotes) != 0))
    return false;
  return abx__sent_put(self->sender->file, self->copied, self->state);
}

int abx__send_finish(abx__sender *sender, json_t *results) {
  json_t *before = json_copy(sender->file);
  bool whole = true;
  EACH(item, sender) {
    if (item->has_work)
      whole &= json_array_append_new(results, describe(item)) == 0 && record(item);
  }
  bool same = !sender->file || json_equal(before, sender->file);
  json_decref(before);
  if (!whole) return abx__fail_memory(sender->error);
  return same ? 0 : abx__sent_save(sender->spec->store, sender->file, sender->error);
}

void abx__send_free(abx__sender *sender) {
  if (!sender) return;
  EACH(item, sender) {
    json_t *values[] = {item->state,    item->refs,   item->all_refs, item->box_files,
                        item->box_refs, item->needed, item->remotes};
    for (size_t i = 0; i < ABX__COUNT(values); i++) json_decref(values[i]);
    abx__shadow_close(&item->shadow);
  }
  json_decref(sender->facts);
  json_decref(sender->file);
  json_decref(sender->counterparts);
  json_decref(sender->scanned);
  json_decref(sender->conflicts);
  free(sender->items);
  free(sender);
}
