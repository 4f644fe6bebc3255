/* Decides what a box gets for each new commit of the user's. A commit goes in as it is unless it
 * changes a file that is left out, or stands on a commit that did not go in as it is. It then gets
 * a counterpart, which has its message, its people and the rest of its changes. */
#include <stdlib.h>

#include "core/text.h"
#include "workspace/copy_in/tracked_tokens.h"
#include "workspace/credentials/credentials.h"
#include "workspace/send/sending.h"

typedef struct translator {
  abx__sending *sending;
  abx__error *error;
  const char *made_up; /* the commit that the box started from, if it has none of the history */
  json_t *in_box;  /* by the user's id: the counterpart's, or its mark while that is being made */
  json_t *commits; /* that are new, parents first: each a list of its id and its parents' */
  json_t *made;    /* the ids of those that get a counterpart of their own, in order */
  abx__buf stream; /* for git fast-import */
} translator;

static const char *item(const json_t *list, size_t position) {
  return json_string_value(json_array_get(list, position));
}

const char *abx__sending_in_box(abx__sending *self, const char *id) {
  const char *counterpart =
      id ? abx__json_string(json_object_get(self->state, "commits"), id) : NULL;
  if (counterpart) return *counterpart ? counterpart : NULL;
  return json_object_get(self->copied, "made_up") ? NULL : id;
}

static int set_in_box(translator *self, const char *id, const char *counterpart) {
  return json_object_set_new(self->in_box, id, json_string(counterpart))
             ? abx__fail_memory(self->error)
             : 0;
}

/* Without the history, a commit goes in only if it stands on one that did. */
static int add_commit(translator *self, char *line, json_t *kept) {
  char *rest;
  const char *id = strtok_r(line, " ", &rest);
  if (!id || json_object_get(self->in_box, id)) return 0;
  json_t *commit = json_pack("[s]", id);
  int failed = 0;
  for (const char *parent; (parent = strtok_r(NULL, " ", &rest));)
    if (!self->made_up || json_object_get(self->in_box, parent) || json_object_get(kept, parent))
      failed |= json_array_append_new(commit, json_string(parent));
  if (!self->made_up || json_array_size(commit) > 1)
    failed |= json_array_append(self->commits, commit) | json_object_set(kept, id, json_true());
  json_decref(commit);
  return failed ? abx__fail_memory(self->error) : 0;
}

/* A tip that stands on no such commit, as after an amend of the first one, is put on the first. */
static int add_loose_tips(translator *self, json_t *kept) {
  const char *name, *start = abx__json_string(self->sending->copied, "head");
  json_t *value;
  json_object_foreach(self->sending->refs, name, value) {
    const char *id = json_string_value(value);
    if (json_object_get(self->in_box, id) || json_object_get(kept, id)) continue;
    if (json_array_append_new(self->commits, json_pack("[s s]", id, start)) ||
        json_object_set(kept, id, json_true()))
      return abx__fail_memory(self->error);
  }
  return 0;
}

static bool is_new(const abx__sending *sending, const char *name, const json_t *id) {
  return !json_equal(id, json_object_get(json_object_get(sending->state, "refs"), name));
}

static int list_commits(translator *self) {
  static const char *const args[] = {"rev-list",         "--topo-order", "--reverse", "--parents",
                                     "--ignore-missing", "--stdin",      NULL};
  abx__sending *sending = self->sending;
  abx__buf input = {0}, lines = {0};
  char commit[ABX__ID_TEXT_SIZE], *rest;
  const char *name;
  json_t *value, *kept = json_object();
  int rc = 0;
  json_object_foreach(sending->refs, name, value) {
    const char *id = json_string_value(value);
    if (!is_new(sending, name, value)) continue;
    /* A tag can name a file's content directly, where no rule can see its path. */
    if (abx__shadow_peel(&sending->shadow, id, commit))
      abx__buf_printf(&input, "%s\n", commit);
    else if (rc == 0)
      rc = set_in_box(self, id, "");
  }
  bool any = input.len;
  json_object_foreach(json_object_get(sending->state, "refs"), name, value)
      abx__buf_printf(&input, "^%s\n", json_string_value(value));
  if (rc == 0 && any) rc = abx__shadow_run(&sending->shadow, args, &input, &lines);
  char *line = lines.len ? strtok_r((char *)lines.data, "\n", &rest) : NULL;
  for (; rc == 0 && line; line = strtok_r(NULL, "\n", &rest)) rc = add_commit(self, line, kept);
  if (rc == 0 && self->made_up) rc = add_loose_tips(self, kept);
  json_decref(kept);
  abx__buf_free(&input);
  abx__buf_free(&lines);
  return rc;
}

/* Returns 1 if the box may have the blob's tokens, 0 if not, or an error. */
static int admits_tokens(translator *self, const abx__tree_change *change) {
  abx__sending *sending = self->sending;
  abx__tracked_tokens tokens = {0};
  abx__buf blob = {0};
  int rc = abx__shadow_has(&sending->shadow, change->id)
               ? abx__shadow_read(&sending->shadow, change->id, &blob)
               : 0;
  if (rc > 0) rc = abx__tracked_tokens_add(&tokens, change->path, blob.data, blob.len, self->error);
  if (rc >= 0)
    rc = abx__tracked_tokens_approve(&tokens, sending->sender->scan, sending->repository->top,
                                     self->error);
  abx__tracked_tokens_free(&tokens);
  abx__buf_free(&blob);
  return rc;
}

/* Returns 1 if the change goes in, 0 if not, or an error. The rules are those of the first copy. */
static int admits(translator *self, const abx__tree_change *change) {
  const abx__scan *scan = self->sending->sender->scan;
  const char *prefix = self->sending->repository->prefix;
  char path[PATH_MAX];
  if (!abx__starts_with(change->path, prefix)) return 0;
  ABX__TRY(abx__sending_path(self->sending, change->path + strlen(prefix), path));
  bool is_submodule = (change->mode ? change->mode : change->old_mode) == ABX__MODE_GITLINK;
  int verdict = (int)abx__ignores_judge(&scan->rules, path, is_submodule);
  if (verdict == ABX__EXCLUDED && (self->made_up || scan->settings->history != ABX__YES)) return 0;
  if (!change->mode || is_submodule || verdict == ABX__INCLUDED ||
      !abx__credential_by_name(change->path))
    return 1;
  return admits_tokens(self, change);
}

static void add_path(abx__buf *out, const char *path) {
  abx__buf_u8(out, '"');
  for (const uint8_t *at = (const uint8_t *)path; *at; at++)
    if (*at < ' ' || *at > '~' || *at == '"' || *at == '\\')
      abx__buf_printf(out, "\\%03o", *at);
    else
      abx__buf_u8(out, *at);
  abx__buf_text(out, "\"\n");
}

/* What a commit changes, as commands of fast-import. */
typedef struct commands {
  abx__buf deletions, others;
  bool left_out;
} commands;

static int add_changes(translator *self, abx__buf *diffs, size_t *at, commands *out) {
  for (abx__tree_change change; abx__tree_change_take(diffs, at, &change);) {
    int admitted = admits(self, &change);
    if (admitted < 0) return admitted;
    out->left_out |= !admitted;
    if (!admitted) continue;
    if (change.mode)
      abx__buf_printf(&out->others, "M %o %s ", change.mode, change.id);
    else
      abx__buf_text(&out->deletions, "D ");
    add_path(change.mode ? &out->others : &out->deletions,
             change.path + strlen(self->sending->repository->prefix));
  }
  return out->deletions.bad || out->others.bad ? abx__fail_memory(self->error) : 0;
}

/* A signature would no longer hold, so only the people, the encoding and the message are kept. */
static int add_head(translator *self, const char *id) {
  abx__buf text = {0};
  int rc = abx__shadow_read(&self->sending->shadow, id, &text);
  const char *line = rc > 0 && text.len ? (char *)text.data : "";
  abx__buf_printf(&self->stream, "reset refs/new\ncommit refs/new\nmark :%zu\n",
                  json_array_size(self->made));
  for (size_t len; (len = strcspn(line, "\n")) && line[len]; line += len + 1)
    if (abx__starts_with(line, "author ") || abx__starts_with(line, "committer ") ||
        abx__starts_with(line, "encoding "))
      abx__buf_add(&self->stream, line, len + 1);
  const char *message = *line ? line + 1 : line;
  abx__buf_printf(&self->stream, "data %zu\n%s\n", strlen(message), message);
  abx__buf_free(&text);
  return rc < 0 ? rc : 0;
}

static int add_counterpart(translator *self, const char *id, const json_t *parents,
                           const commands *changes) {
  char mark[PATH_MAX];
  if (json_array_append_new(self->made, json_string(id))) return abx__fail_memory(self->error);
  ABX__TRY(add_head(self, id));
  for (size_t i = 0; i < json_array_size(parents); i++)
    abx__buf_printf(&self->stream, "%s %s\n", i ? "merge" : "from", item(parents, i));
  abx__buf_add(&self->stream, changes->deletions.data, changes->deletions.len);
  abx__buf_add(&self->stream, changes->others.data, changes->others.len);
  ABX__TRY(abx__path(mark, self->error, ":%zu", json_array_size(self->made)));
  abx__buf_printf(&self->stream, "\nget-mark %s\n", mark);
  return set_in_box(self, id, mark);
}

static int translate_commit(translator *self, const json_t *commit, const commands *changes) {
  const char *id = item(commit, 0);
  json_t *parents = json_array();
  bool differs = changes->left_out || *self->sending->repository->prefix;
  int failed = 0;
  for (size_t i = 1; i < json_array_size(commit); i++) {
    json_t *counterpart = json_object_get(self->in_box, item(commit, i));
    json_t *parent = counterpart ? counterpart : json_array_get(commit, i);
    differs |= counterpart != NULL;
    if (!abx__json_contains(parents, parent)) failed |= json_array_append(parents, parent);
  }
  /* Of a commit that changes only what is left out, not even the message goes in. */
  bool vanishes = changes->left_out && !changes->deletions.len && !changes->others.len &&
                  json_array_size(parents) == 1;
  int rc = failed     ? abx__fail_memory(self->error)
           : vanishes ? set_in_box(self, id, item(parents, 0))
           : differs  ? add_counterpart(self, id, parents, changes)
                      : 0;
  json_decref(parents);
  return rc;
}

/* Git prints each commit's id, and then how it differs from the parent that it was given. */
static int translate_commits(translator *self) {
  static const char *const args[] = {"diff-tree", "--stdin", "--always", "--root",
                                     "-r",        "-z",      NULL};
  abx__buf input = {0}, diffs = {0};
  size_t count = json_array_size(self->commits), at = 0;
  for (size_t i = 0; i < count; i++) {
    const char *parent = item(json_array_get(self->commits, i), 1);
    abx__buf_printf(&input, "%s%s%s\n", item(json_array_get(self->commits, i), 0),
                    parent ? " " : "", parent ? parent : "");
  }
  int rc = count ? abx__shadow_run(&self->sending->shadow, args, &input, &diffs) : 0;
  for (size_t i = 0; rc == 0 && i < count; i++) {
    const json_t *commit = json_array_get(self->commits, i);
    commands changes = {0};
    if (at >= diffs.len || strcmp((char *)diffs.data + at, item(commit, 0)) != 0)
      rc = abx__fail(self->error, ABX_EPROTO, "git cannot read the commit %s", item(commit, 0));
    at += strlen(item(commit, 0)) + 1;
    if (rc == 0) rc = add_changes(self, &diffs, &at, &changes);
    if (rc == 0) rc = translate_commit(self, commit, &changes);
    abx__buf_free(&changes.deletions);
    abx__buf_free(&changes.others);
  }
  abx__buf_free(&input);
  abx__buf_free(&diffs);
  return rc;
}

/* Replaces each mark with the id that git gave its commit. */
static int import(translator *self) {
  static const char *const args[] = {"fast-import", "--quiet", "--date-format=raw-permissive",
                                     NULL};
  abx__sending *sending = self->sending;
  size_t len = 2 * sending->repository->id_size, count = json_array_size(self->made);
  abx__buf ids = {0};
  if (!count) return 0;
  abx__buf_text(&self->stream, "reset refs/new\n");
  int rc = abx__shadow_run(&sending->shadow, args, &self->stream, &ids);
  if (rc == 0 && ids.len != count * (len + 1))
    rc = abx__fail(self->error, ABX_EPROTO, "git did not make every commit");
  for (size_t i = 0; rc == 0 && i < json_array_size(self->commits); i++) {
    const char *id = item(json_array_get(self->commits, i), 0);
    const char *mark = abx__json_string_or_empty(self->in_box, id);
    if (*mark != ':') continue;
    size_t position = strtoul(mark + 1, NULL, 10) - 1;
    char *made = (char *)ids.data + position * (len + 1);
    made[len] = '\0';
    if (json_object_set(sending->sender->counterparts, made, json_array_get(self->made, position)))
      rc = abx__fail_memory(self->error);
    if (rc == 0) rc = set_in_box(self, id, made);
  }
  abx__buf_free(&ids);
  return rc;
}

/* A tag of a commit that has a counterpart loses its annotation. */
static int translate_tags(translator *self) {
  char commit[ABX__ID_TEXT_SIZE];
  const char *name;
  json_t *value;
  json_object_foreach(self->sending->refs, name, value) {
    const char *id = json_string_value(value), *counterpart;
    if (is_new(self->sending, name, value) &&
        abx__shadow_peel(&self->sending->shadow, id, commit) && strcmp(id, commit) != 0 &&
        (counterpart = abx__json_string(self->in_box, commit)))
      ABX__TRY(set_in_box(self, id, counterpart));
  }
  return 0;
}

int abx__sending_translate(abx__sending *sending) {
  translator self = {.sending = sending,
                     .error = sending->sender->error,
                     .made_up = abx__json_string(sending->copied, "made_up"),
                     .in_box = json_copy(json_object_get(sending->state, "commits")),
                     .commits = json_array(),
                     .made = json_array()};
  int rc =
      self.in_box && self.commits && self.made ? list_commits(&self) : abx__fail_memory(self.error);
  if (rc == 0) rc = translate_commits(&self);
  if (rc == 0) rc = import(&self);
  if (rc == 0) rc = translate_tags(&self);
  if (rc == 0 && json_array_size(self.made) && !self.made_up &&
      !json_object_size(json_object_get(sending->state, "commits")))
    abx__job_notice(sending->shadow.job, "workspace",
                    "your new commits in %s change files that are left out, so the box has them "
                    "without those files, under other ids",
                    ABX__SHOWN(sending->repository->top));
  if (rc == 0 && json_object_set(sending->state, "commits", self.in_box))
    rc = abx__fail_memory(self.error);
  json_decref(self.in_box);
  json_decref(self.commits);
  json_decref(self.made);
  abx__buf_free(&self.stream);
  return rc;
}
