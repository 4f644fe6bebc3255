/* Tells which files a repository in the workspace tracks. `top` is a descriptor of its work
 * tree. */
#pragma once

#include "guest/workspace/workspace.h"

/* Zero it to start. */
typedef struct guest_index {
  abx__buf text, paths;
  bool unreadable; /* so it may track more than it shows */
} guest_index;

void guest_index_load(guest_index *index, const guest_workspace *workspace, int top);
/* `path` is relative to the work tree. A folder counts as a submodule, or for what is in it. */
bool guest_index_has(const guest_index *index, const char *path, bool is_folder);
/* Whether `top` is a linked worktree of the repository at `main`. */
bool guest_is_worktree_of(const guest_workspace *workspace, int top, int main);
/* Lists the files of that worktree that are unedited, and that both indexes have alike. */
void guest_index_load_shared(guest_index *index, const guest_workspace *workspace, int top,
                             int main);
void guest_index_free(guest_index *index);

/* Whether it was made or committed to in the box, unlike a fetched dependency or a linked worktree.
 */
bool guest_is_own_repository(int top);
