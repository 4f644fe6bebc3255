/* Reads and moves a branch in the user's repository. */
#include "workspace/branch/target.h"

#include <stdlib.h>

#include "core/text.h"
#include "workspace/git/program.h"

json_t *abx__id_text(const git_oid *id) {
  return git_oid_is_zero(id) ? NULL : json_string(ABX__ID_HEX(id));
}

bool abx__id_read(const char *hex, git_oid *out) {
  return hex && strlen(hex) == 2 * ABX__OID_SIZE && abx__unhex(out->id, hex, ABX__OID_SIZE);
}

static int full_name(const char *name, char out[PATH_MAX], abx__error *error) {
  return abx__path(out, error, "refs/heads/%s", name);
}

int abx__target_read(const abx__repository *repository, abx__job *job, const char *name,
                     git_oid *out, abx__error *error) {
  (void)job;
  char ref[PATH_MAX];
  *out = (git_oid){0};
  ABX__TRY(full_name(name, ref, error));
  return git_reference_name_to_id(out, repository->git, ref) == 0;
}

bool abx__target_is_from_old_export(const abx__repository *repository, const char *name) {
  char ref[PATH_MAX];
  git_reflog *log;
  if (full_name(name, ref, NULL) < 0 || git_reflog_read(&log, repository->git, ref) != 0)
    return false;
  const git_reflog_entry *last = git_reflog_entry_byindex(log, 0);
  const char *message = last ? git_reflog_entry_message(last) : NULL;
  bool is = message && strcmp(message, "agentbox export") == 0;
  git_reflog_free(log);
  return is;
}

int abx__target_is_checked_out(const abx__repository *repository, abx__job *job, const char *name,
                               abx__error *error) {
  static const char *const args[] = {"worktree", "list", "--porcelain", NULL};
  char line[PATH_MAX];
  ABX__TRY(abx__path(line, error, "\nbranch refs/heads/%s\n", name));
  abx__buf list = {0};
  int rc = abx__git_run(job, repository->top, args, &list, error);
  if (rc == 0) rc = list.len && strstr((char *)list.data, line);
  abx__buf_free(&list);
  return rc;
}

int abx__target_move(const abx__repository *repository, abx__job *job, const char *name,
                     const git_oid *old, const git_oid *new, const char *message,
                     abx__error *error) {
  (void)job;
  char ref[PATH_MAX];
  git_reference *made = NULL;
  ABX__TRY(full_name(name, ref, error));
  bool exists = !git_oid_is_zero(old), stays = !git_oid_is_zero(new);
  int rc = git_reference_create_matching(&made, repository->git, ref, stays ? new : old, exists,
                                         exists ? old : NULL, message);
  if (rc == 0 && !stays) rc = git_reference_delete(made);
  git_reference_free(made);
  return abx__git_check(rc, exists ? "cannot move the branch" : "cannot make the branch", error);
}
