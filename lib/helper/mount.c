/* Serves a mount. It starts with most boxes, so it does without libgit2 and the libraries behind
 * that: when it meets a repository's objects, it gives way to mount_git.c. */
#include "mount/git.h"
#include "mount/serve.h"
#include "workspace/credentials/credentials.h"

bool abx__mount_git_shows_object(abx__mount_git *git, const char *folder, const git_oid *id) {
  (void)git, (void)folder, (void)id;
  abx__mount_give_way(ABX__MOUNT_NEEDS_GIT);
}

const json_t *abx__mount_git_hidden_entries(abx__mount_git *git, const char *folder,
                                            const char *pack) {
  (void)git, (void)folder, (void)pack;
  abx__mount_give_way(ABX__MOUNT_NEEDS_GIT);
}

void abx__mount_git_free(abx__mount_git *git) { (void)git; }

const char *abx__tracked_name(const char *path) { return abx__mount_ask_tracked_name(path); }

int main(void) { abx__mount_serve(); }
