/* Writes the guest's refs and reflogs, as files whatever the host has: any git reads those, and so
 * does a rescue VM. Branches and tags are the history. Any other ref, and each entry of a reflog or
 * of the stash, may hold a file that was left out, and then stays out itself. */
#include <stdio.h>

#include "core/hash.h"
#include "core/text.h"
#include "workspace/copy_in/git_copy.h"
#include "workspace/credentials/credentials.h"

static const char stash[] = "refs/stash";

bool abx__git_is_shared_ref(const char *name) {
  return abx__starts_with(name, "refs/heads/") || abx__starts_with(name, "refs/tags/") ||
         (abx__starts_with(name, "refs/remotes/") && !abx__ends_with(name, "/HEAD"));
}

int abx__git_want_shared_refs(abx__git_copy *copy) {
  const char *name;
  json_t *value;
  json_object_foreach(copy->refs, name, value) {
    abx__oid id;
    if (abx__git_is_shared_ref(name) &&
        abx__oid_parse(json_string_value(value), copy->id_size, &id))
      ABX__TRY(abx__git_want(copy, &id));
  }
  return 0;
}

static void add_scrubbed_word(abx__buf *out, const char *text, size_t len) {
  char word[PATH_MAX];
  bool may_log_in =
      memmem(text, len, "://", 3) && (memchr(text, '@', len) || memchr(text, '?', len));
  abx__buf stripped = {0};
  if (may_log_in && abx__path(word, NULL, "%.*s", (int)len, text) == 0)
    abx__git_strip_credentials(word, &stripped);
  abx__cur kept = may_log_in ? abx__cur_of(stripped.data, stripped.len) : abx__cur_of(text, len);
  if (abx__token_next(&(abx__cur){kept.at, kept.left}, &(abx__token){0}))
    abx__buf_text(out, "***");
  else
    abx__buf_add(out, kept.at, kept.left);
  out->bad |= stripped.bad;
  abx__buf_free(&stripped);
}

void abx__git_add_scrubbed(abx__buf *out, const char *text, size_t len) {
  abx__cur all = abx__cur_of(text, len);
  if (!memmem(all.at, len, "://", 3) && !abx__token_next(&all, &(abx__token){0})) {
    abx__buf_add(out, text, len);
    return;
  }
  for (size_t start = 0, end = 0; end <= len; end++) {
    if (end < len && !strchr(" \t\n", text[end])) continue;
    add_scrubbed_word(out, text + start, end - start);
    abx__buf_add(out, text + end, end < len);
    start = end + 1;
  }
}

static int put_ref(abx__git_copy *copy, const char *name, const char *value) {
  char to[PATH_MAX];
  abx__buf text = {0};
  abx__buf_printf(&text, "%s\n", value);
  int rc = abx__path(to, copy->error, ".git/%s", name);
  if (rc == 0) rc = abx__git_put_text(copy, to, &text);
  abx__buf_free(&text);
  return rc;
}

/* A line is the id before, the id after, and the rest. Sets `last` to that of the last one kept. */
static int filter_log(abx__git_copy *copy, const char *name, const char *log, abx__buf *out,
                      abx__oid *last) {
  size_t id_size = copy->id_size, hex_size = 2 * id_size, dropped = 0;
  for (size_t len; *log; log += len + (log[len] != '\0')) {
    abx__oid old, new;
    len = strcspn(log, "\n");
    if (len <= 2 * hex_size + 2 || !abx__oid_parse(log, id_size, &old) ||
        !abx__oid_parse(log + hex_size + 1, id_size, &new))
      continue;
    int kept = abx__oid_is_zero(&new) ? 1 : abx__git_offer(copy, &new);
    int has_old = kept <= 0 ? kept : abx__oid_is_zero(&old) ? 1 : abx__git_offer(copy, &old);
    if (has_old < 0) return has_old;
    dropped += !kept && abx__oid_find(&copy->refused, &new.key);
    if (!kept) continue;
    abx__buf_text(out, ABX__OID_TEXT(has_old ? &old : last, id_size));
    abx__git_add_scrubbed(out, log + hex_size, len - hex_size);
    abx__buf_text(out, "\n");
    *last = new;
    if (strcmp(name, stash) == 0 &&
        json_object_set(copy->stash, ABX__OID_TEXT(&new, id_size), json_true()))
      return abx__fail_memory(copy->error);
  }
  /* What a branch's reflog loses, that of HEAD loses too. */
  if (dropped && (strcmp(name, stash) == 0 || strcmp(name, "HEAD") == 0)) {
    char words[64];
    snprintf(words, sizeof words, "%zu %s of the %s", dropped, dropped == 1 ? "entry" : "entries",
             *name == 'H' ? "reflog" : "stash");
    abx__mention(&copy->left_out, words);
  }
  return 0;
}

/* The stash's ref is its newest entry that goes in. */
static int copy_log(abx__git_copy *copy, const char *name, const char *log) {
  char to[PATH_MAX];
  abx__buf text = {0};
  abx__oid last = {0};
  int rc = abx__path(to, copy->error, ".git/logs/%s", name);
  if (rc == 0) rc = filter_log(copy, name, log, &text, &last);
  if (rc == 0 && (text.len || text.bad)) rc = abx__git_put_text(copy, to, &text);
  if (rc == 0 && text.len && strcmp(name, stash) == 0)
    rc = put_ref(copy, name, ABX__OID_TEXT(&last, copy->id_size));
  abx__buf_free(&text);
  return rc;
}

/* Appends it to one of the two lists, or writes it as a file. Git packs no ref that is symbolic or
 * a work tree's own. */
static int copy_ref(abx__git_copy *copy, const char *name, const char *value, abx__buf *shared,
                    abx__buf *others) {
  abx__oid id;
  if (!abx__oid_parse(value, copy->id_size, &id)) return put_ref(copy, name, value);
  int kept = abx__git_offer(copy, &id);
  if (kept == 0 && abx__oid_find(&copy->refused, &id.key) && abx__starts_with(name, "refs/"))
    abx__mention(&copy->left_out, name);
  if (kept <= 0) return kept;
  if (abx__ref_is_per_worktree(name)) return put_ref(copy, name, value);
  abx__buf_printf(abx__git_is_shared_ref(name) ? shared : others, "%s %s\n", value, name);
  return 0;
}

/* Reflogs come first and from their oldest entry, so that a refusal is soon met again. */
static int copy_all(abx__git_copy *copy, abx__buf *shared, abx__buf *others) {
  const char *name;
  json_t *logs, *value;
  ABX__TRY(
      abx__refs_read_logs(copy->from, copy->copier->spec->job, copy->refs, &logs, copy->error));
  int rc = 0;
  json_object_foreach(logs, name, value) {
    if (rc == 0) rc = copy_log(copy, name, json_string_value(value));
  }
  json_object_foreach(copy->refs, name, value) {
    if (rc == 0 && strcmp(name, "HEAD") != 0 &&
        !(strcmp(name, stash) == 0 && json_object_get(logs, stash)))
      rc = copy_ref(copy, name, json_string_value(value), shared, others);
  }
  json_decref(logs);
  return rc;
}

/* So that a refresh can tell which refs have moved since, and where a shallow history ended. */
static int store_shared(const abx__git_copy *copy, const abx__buf *shared) {
  char path[PATH_MAX], hash[ABX__HASH_HEX_SIZE];
  abx__hash_hex(copy->from->path, strlen(copy->from->path), hash);
  ABX__TRY(abx__path(path, copy->error, "%s/refs-%s", copy->copier->draft, hash));
  ABX__TRY(abx__write_file(path, shared->data, shared->len, false, copy->error));
  ABX__TRY(abx__path(path, copy->error, "%s/shallow", copy->from->common));
  abx__buf ends = {0};
  abx__read_file(path, &ends, NULL);
  int rc = abx__path(path, copy->error, "%s/shallow-%s", copy->copier->draft, hash);
  if (rc == 0 && ends.len) rc = abx__write_file(path, ends.data, ends.len, false, copy->error);
  abx__buf_free(&ends);
  return rc;
}

int abx__git_copy_refs(abx__git_copy *copy) {
  const char *head = abx__json_string(copy->refs, "HEAD");
  const char *id = ABX__OID_TEXT(&copy->head, copy->id_size);
  if (!head) head = "ref: refs/heads/main";
  bool on_branch = abx__starts_with(head, "ref: ");
  ABX__TRY(put_ref(copy, "HEAD", on_branch ? head : id));
  ABX__TRY(abx__git_put_folder(copy, ".git/refs/heads", NULL));
  ABX__TRY(abx__git_put_folder(copy, ".git/refs/tags", NULL));

  abx__buf shared = {0}, packed = {0};
  abx__buf_add(&shared, "", 0);
  int rc = !copy->made_up && copy->with_history ? copy_all(copy, &shared, &packed) : 0;
  if (copy->made_up && on_branch) abx__buf_printf(&packed, "%s %s\n", id, head + strlen("ref: "));
  abx__buf_add(&packed, shared.data, shared.len);
  packed.bad |= shared.bad;
  if (rc == 0 && (packed.len || packed.bad))
    rc = abx__git_put_text(copy, ".git/packed-refs", &packed);
  if (rc == 0) rc = store_shared(copy, &shared);
  abx__buf_free(&shared);
  abx__buf_free(&packed);
  return rc;
}
