/* Collects the tokens in credential files that git tracks, and asks the user to approve them. */
#include "workspace/copy_in/tracked_tokens.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/hash.h"
#include "core/text.h"
#include "workspace/credentials/credentials.h"

typedef struct finding {
  abx__tracked_tokens *tokens;
  bool is_test, has_key;
  const char *issuer;
} finding;

static int note(void *user, const abx__token *found) {
  finding *self = user;
  char subject[ABX__HASH_HEX_SIZE];
  self->has_key |= found->is_key;
  if (!found->issuer || (found->is_key && self->is_test)) return 0;
  self->issuer = found->issuer;
  abx__hash_hex(found->text.at, found->text.left, subject);
  if (!self->tokens->subjects) self->tokens->subjects = json_object();
  return json_object_set(self->tokens->subjects, subject, json_true()) < 0 ? ABX_ENOMEM : 0;
}

int abx__tracked_tokens_add(abx__tracked_tokens *tokens, const char *path, const void *data,
                            size_t len, abx__error *error) {
  finding found = {tokens, abx__is_test_path(path)};
  len = ABX__MIN(len, ABX__MAX_SEARCHED_FILE);
  if (abx__each_credential(data, len, note, &found) < 0) return abx__fail_memory(error);
  if (found.issuer) {
    char label[PATH_MAX];
    snprintf(label, sizeof label, "%s (%s)", path, found.issuer);
    if (!tokens->files.count || !tokens->files.text.data ||
        !strstr((const char *)tokens->files.text.data, label))
      abx__mention(&tokens->files, label);
    return ABX__TRACKED_TOKEN;
  }
  bool suspect = abx__credential_by_name(path) == ABX__CREDENTIAL_YES
                     ? !abx__holds_only_plain_settings(data, len)
                     : found.has_key || abx__holds_private_key(data, len);
  return suspect && !found.is_test ? ABX__TRACKED_SUSPECT : ABX__TRACKED_HARMLESS;
}

void abx__tracked_tokens_free(abx__tracked_tokens *tokens) {
  json_decref(tokens->subjects);
  abx__buf_free(&tokens->files.text);
  *tokens = (abx__tracked_tokens){0};
}

/* A token in a file is often in the history too, and one scan asks about each only once. */
static int ask(abx__tracked_tokens *tokens, abx__scan *scan, const char *question,
               abx__error *error) {
  json_t *unasked = json_array(), *approved = NULL, *value;
  const char *subject;
  size_t i;
  int rc = 0;
  if (!scan->tokens) scan->tokens = json_object();
  json_object_foreach(tokens->subjects, subject, value) {
    if (!json_object_get(scan->tokens, subject) &&
        (json_array_append_new(unasked, json_string(subject)) < 0 ||
         json_object_set(scan->tokens, subject, json_false()) < 0))
      rc = abx__fail_memory(error);
  }
  if (rc == 0) rc = abx__approve_each(scan->asker, scan->job, unasked, question, &approved, error);
  json_array_foreach(approved, i, value)
      json_object_set(scan->tokens, json_string_value(value), json_true());
  json_decref(unasked);
  json_decref(approved);
  if (rc < 0) return rc;
  json_object_foreach(tokens->subjects, subject, value) {
    if (!json_is_true(json_object_get(scan->tokens, subject))) return 0;
  }
  return 1;
}

int abx__tracked_tokens_approve(abx__tracked_tokens *tokens, abx__scan *scan,
                                const char *repository, abx__error *error) {
  if (!tokens->subjects) return 1;
  const char *files = abx__mentions_text(&tokens->files);
  char *question = repository
                       ? abx__format("The git history of %s has a token in %s. May boxes read it?",
                                     ABX__SHOWN(repository), files)
                       : abx__format("Git tracks a token in %s. May boxes read it?", files);
  int rc = question ? ask(tokens, scan, question, error) : abx__fail_memory(error);
  free(question);
  abx__tracked_tokens_free(tokens);
  return rc;
}

int abx__scan_tracked_credential(abx__scan *scan, int folder_fd, const char *name, const char *path,
                                 abx__error *error) {
  abx__tracked_tokens tokens = {0};
  abx__buf content = {0};
  /* The copy names what it may not read. */
  int rc = abx__read_searchable(folder_fd, name, ABX__MAX_SEARCHED_FILE, &content) ||
                   errno == EACCES || errno == ENOENT
               ? abx__tracked_tokens_add(&tokens, path, content.data, content.len, error)
               : abx__fail_errno(error, "cannot read %s in the workspace", ABX__SHOWN(path));
  if (rc == ABX__TRACKED_SUSPECT) abx__mention(&scan->mentions[ABX__TRACKED_CREDENTIAL], path);
  if (rc >= 0) rc = abx__tracked_tokens_approve(&tokens, scan, NULL, error);
  if (rc == 0) abx__mention(&scan->mentions[ABX__UNAPPROVED], path);
  abx__tracked_tokens_free(&tokens);
  abx__buf_free(&content);
  return rc;
}
