/* Looks for the files that git keeps during an operation, and for conflicts in the index. */
#include "workspace/git/operation.h"

#include <stdio.h>

#include "core/text.h"
#include "wire/transfer.h"

abx__git_operation abx__git_operation_find(const abx__repository *repository) {
  /* A rebase comes first, since it merges and picks commits itself. */
  static const char *const signs[][2] = {
      {"rebase-apply/applying", "'git am'"}, {"rebase-apply", "a rebase"},
      {"rebase-merge", "a rebase"},          {"MERGE_HEAD", "a merge"},
      {"CHERRY_PICK_HEAD", "a cherry-pick"}, {"REVERT_HEAD", "a revert"}};
  abx__git_operation found = {0};
  for (size_t i = 0; !found.name && i < ABX__COUNT(signs); i++) {
    char path[PATH_MAX];
    struct stat status;
    if (abx__path(path, NULL, "%s/%s", repository->gitdir, signs[i][0]) < 0 ||
        lstat(path, &status) != 0)
      continue;
    found.name = signs[i][1];
    snprintf(found.mark, sizeof found.mark, "%llx", (unsigned long long)abx__stamp_of(&status));
  }
  /* `git stash pop` and `git merge --squash` leave no such file. */
  for (size_t i = 0; !found.name && i < repository->entry_count; i++) {
    const abx__index_entry *entry = &repository->entries[i];
    if (GIT_INDEX_ENTRY_STAGE(&entry->git) == 0) continue;
    found.name = "resolving conflicts";
    abx__oid_text(found.mark, &entry->id, repository->id_size);
  }
  return found;
}
