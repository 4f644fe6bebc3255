/* Reads and moves a branch in the user's repository. */
#include "workspace/branch/target.h"

#include <dirent.h>
#include <stdlib.h>

#include "core/fs.h"
#include "core/text.h"
#include "workspace/git/program.h"
#include "workspace/git/refs.h"

static const char heads[] = "refs/heads/";

json_t *abx__id_text(const abx__oid *id) {
  return abx__oid_is_zero(id) ? NULL : json_string(ABX__ID_HEX(id));
}

bool abx__id_read(const char *hex, abx__oid *out) {
  size_t len = hex ? strlen(hex) : 0;
  if (len != 2 * ABX__OID_SIZE && len != 2 * ABX__MAX_OID_SIZE) return false;
  abx__oid id = {0};
  if (!abx__unhex(id.bytes, hex, len / 2)) return false;
  *out = id;
  return true;
}

const char *abx__id_hex(char out[2 * ABX__MAX_OID_SIZE + 1], const abx__oid *id) {
  bool is_sha1 = abx__is_zero(id->bytes + ABX__OID_SIZE, sizeof *id - ABX__OID_SIZE);
  return abx__oid_text(out, id, is_sha1 ? ABX__OID_SIZE : ABX__MAX_OID_SIZE);
}

static int full_name(const char *name, char out[PATH_MAX], abx__error *error) {
  return abx__path(out, error, "%s%s", heads, name);
}

int abx__target_read(const abx__repository *repository, abx__job *job, const char *name,
                     abx__oid *out, abx__error *error) {
  char ref[PATH_MAX];
  *out = (abx__oid){0};
  ABX__TRY(full_name(name, ref, error));
  return abx__refs_find(repository, job, ref, out, error);
}

bool abx__target_is_from_old_export(const abx__repository *repository, const char *name) {
  char ref[PATH_MAX];
  git_reflog *log;
  if (!repository->git || full_name(name, ref, NULL) < 0 ||
      git_reflog_read(&log, repository->git, ref) != 0)
    return false;
  const git_reflog_entry *last = git_reflog_entry_byindex(log, 0);
  const char *message = last ? git_reflog_entry_message(last) : NULL;
  bool is = message && strcmp(message, "agentbox export") == 0;
  git_reflog_free(log);
  return is;
}

/* HEAD is detached during a rebase or a bisection, and these files name the branch that git will
 * go back to, or move. */
static bool is_in_use(const char *gitdir, const char *name) {
  static const char *const files[] = {"rebase-merge/head-name", "rebase-merge/update-refs",
                                      "rebase-apply/head-name", "BISECT_START"};
  bool found = false;
  for (size_t i = 0; !found && i < ABX__COUNT(files); i++) {
    char path[PATH_MAX], *rest;
    struct stat status;
    abx__buf text = {0};
    if (abx__path(path, NULL, "%s/%s", gitdir, files[i]) == 0 && stat(path, &status) == 0 &&
        S_ISREG(status.st_mode) && abx__read_file(path, &text, NULL) == 0 && text.len)
      for (const char *line = strtok_r((char *)text.data, "\n", &rest); line;
           line = strtok_r(NULL, "\n", &rest))
        found |= strcmp(line + (abx__starts_with(line, heads) ? strlen(heads) : 0), name) == 0;
    abx__buf_free(&text);
  }
  return found;
}

static bool is_in_use_anywhere(const abx__repository *repository, const char *name) {
  char path[PATH_MAX];
  bool found = is_in_use(repository->common, name);
  DIR *folder =
      abx__path(path, NULL, "%s/worktrees", repository->common) == 0 ? opendir(path) : NULL;
  for (const struct dirent *entry; folder && !found && (entry = readdir(folder));)
    found = abx__path(path, NULL, "%s/worktrees/%s", repository->common, entry->d_name) == 0 &&
            is_in_use(path, name);
  if (folder) closedir(folder);
  return found;
}

int abx__target_is_checked_out(const abx__repository *repository, abx__job *job, const char *name,
                               abx__error *error) {
  static const char *const args[] = {"worktree", "list", "--porcelain", NULL};
  char line[PATH_MAX];
  if (is_in_use_anywhere(repository, name)) return 1;
  ABX__TRY(abx__path(line, error, "\nbranch refs/heads/%s\n", name));
  abx__buf list = {0};
  int rc = abx__git_run(job, repository->top, args, &list, error);
  if (rc == 0) rc = list.len && strstr((char *)list.data, line);
  abx__buf_free(&list);
  return rc;
}

int abx__target_move(const abx__repository *repository, abx__job *job, const char *name,
                     const abx__oid *old, const abx__oid *new, const char *message,
                     abx__error *error) {
  char ref[PATH_MAX];
  ABX__TRY(full_name(name, ref, error));
  return abx__refs_update(repository, job, ref, old, new, message, error);
}
