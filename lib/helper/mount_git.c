/* Serves a mount in which the guest reads a git repository. */
#include "helper/helper.h"
#include "mount/serve.h"
#include "workspace/credentials/credentials.h"
#include "workspace/git/libgit.h"

const char *abx__tracked_name(const char *path) { return abx__mount_ask_tracked_name(path); }

int main(void) {
  abx__error error;
  if (abx__git_load(&error) < 0) abx__helper_fail(&error);
  abx__mount_serve();
}
