/* Serves a mount in which the guest reads a git repository. */
#include "mount/serve.h"
#include "workspace/credentials/credentials.h"

const char *abx__tracked_name(const char *path) { return abx__mount_ask_tracked_name(path); }

int main(void) { abx__mount_serve(); }
