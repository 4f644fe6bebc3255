/* Loads and initialises libgit2 for this process. */
#include "workspace/git/libgit.h"

#include <dlfcn.h>
#include <pthread.h>

static void *library;
static abx__error load_error;
static int start_status;

static void load(void) {
  if (!(library = dlopen(ABX_LIBGIT2_NAME, RTLD_NOW | RTLD_LOCAL)))
    abx__fail(&load_error, ABX_ESYS, "cannot load libgit2: %s", dlerror());
}

int abx__git_load(abx__error *error) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  return library ? 0 : abx__fail(error, load_error.code, "%s", load_error.text);
}

/* After abx__git_start() has failed, callers still free what they never got. */
static int absent(void) { return GIT_ERROR; }

void *abx__git_function(void *_Atomic *found, const char *name) {
  if (!*found && abx__git_load(NULL) == 0) *found = dlsym(library, name);
  return *found ? *found : (void *)absent;
}

/* It is never shut down: starting loads the system's certificates, which is slow, and the last
 * shutdown is not safe while another thread starts it. */
static void start(void) { start_status = git_libgit2_init(); }

int abx__git_start(abx__error *error) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  ABX__TRY(abx__git_load(error));
  pthread_once(&once, start);
  return start_status < 0 ? abx__fail(error, ABX_ESYS, "cannot start libgit2") : 0;
}
