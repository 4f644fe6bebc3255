/* Looks for credentials in the blobs that a box would get. Only those that have the name of a
 * credential file are read. */
#include "workspace/copy_in/git_copy.h"
#include "workspace/credentials/credentials.h"

/* One that is also in the workspace has been mentioned already. */
static void mention_suspect(abx__git_copy *copy, const char *name, const char *path) {
  const abx__buf *said = &copy->old_credentials.text;
  if (!(path && abx__table_find(&copy->copier->by_path, path)) &&
      !(said->len && strstr((const char *)said->data, name)))
    abx__mention(&copy->old_credentials, name);
}

static int read_tokens(abx__git_copy *copy, abx__tracked_tokens *tokens, const char *name,
                       const abx__oid *id) {
  char buffer[PATH_MAX];
  abx__buf blob = {0};
  const char *path = abx__git_workspace_path(copy, name, buffer);
  if (path && abx__ignores_judge(&copy->copier->scan.rules, path, false) == ABX__INCLUDED) return 0;
  int rc = abx__odb_read(copy->from->odb, id, &blob, copy->error);
  if (rc == ABX_ENOENT) return 0;
  if (rc >= 0) rc = abx__tracked_tokens_add(tokens, name, blob.data, blob.len, copy->error);
  abx__buf_free(&blob);
  if (rc == ABX__TRACKED_SUSPECT) mention_suspect(copy, name, path);
  return rc < 0 ? rc : 0;
}

int abx__git_note_tokens(abx__git_copy *copy, const char *name, const abx__oid *id) {
  if (abx__oid_find(&copy->read_for_tokens, &id->key) || !abx__credential_by_name(name)) return 0;
  ABX__TRY(abx__oid_add(&copy->read_for_tokens, &id->key, copy->error));
  abx__buf_add(&copy->credential_files, id->bytes, copy->id_size);
  abx__buf_string(&copy->credential_files, name);
  return read_tokens(copy, &copy->tokens, name, id);
}

int abx__git_approve_tokens(abx__git_copy *copy) {
  return abx__tracked_tokens_approve(&copy->tokens, &copy->copier->scan, copy->from->top,
                                     copy->error);
}

int abx__git_admits_blob(abx__git_copy *copy, const char *name, const abx__oid *id) {
  if (!abx__credential_by_name(name)) return 1;
  ABX__TRY(read_tokens(copy, &copy->tokens, name, id));
  return abx__git_approve_tokens(copy);
}
