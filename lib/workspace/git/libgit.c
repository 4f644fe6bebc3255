/* Initialises libgit2 for this process. */
#include "workspace/git/libgit.h"

#include <git2.h>
#include <pthread.h>

static int start_status;

/* It is never shut down: starting loads the system's certificates, which is slow, and the last
 * shutdown is not safe while another thread starts it. */
static void start(void) { start_status = git_libgit2_init(); }

int abx__git_start(abx__error *error) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start);
  return start_status < 0 ? abx__fail(error, ABX_ESYS, "cannot start libgit2") : 0;
}
