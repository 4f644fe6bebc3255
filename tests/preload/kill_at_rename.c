/* For LD_PRELOAD: the process is killed as it is about to rename a file to a name that ends with
 * $KILL_AT_RENAME. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

__attribute__((visibility("default"))) int rename(const char *from, const char *to) {
  const char *ending = getenv("KILL_AT_RENAME");
  if (ending && strlen(to) >= strlen(ending) &&
      strcmp(to + strlen(to) - strlen(ending), ending) == 0)
    raise(SIGKILL);
  return renameat(AT_FDCWD, from, AT_FDCWD, to);
}
