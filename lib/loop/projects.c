/* Keeps the set of projects, and follows a path link by link to see whether it meets one. */
#include "loop/projects.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/json.h"

enum { MAX_LINKS = 40 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static json_t *projects; /* its keys are resolved folders */

__attribute__((destructor)) static void forget_projects(void) {
  pthread_mutex_lock(&lock);
  json_decref(projects);
  projects = NULL;
  pthread_mutex_unlock(&lock);
}

static int remember(const char *real, abx__error *error) {
  pthread_mutex_lock(&lock);
  if (!projects) projects = json_object();
  int rc = json_object_set_new_nocheck(projects, real, json_true());
  pthread_mutex_unlock(&lock);
  return rc < 0 ? abx__fail_memory(error) : 0;
}

static bool is_project(const char *real) {
  pthread_mutex_lock(&lock);
  bool found = json_object_get(projects, real) != NULL;
  pthread_mutex_unlock(&lock);
  return found;
}

static void go_up(char *path) {
  char *slash = strrchr(path, '/');
  *(slash ? slash : path) = '\0';
}

bool abx__can_be_project(const char *real, const char *user_home) {
  char home[PATH_MAX];
  struct stat status;
  return !abx__path_within(realpath(user_home, home) ? home : user_home, real) &&
         !abx__path_within("/usr/bin", real) && !abx__path_within("/usr/local/bin", real) &&
         !(stat(real, &status) == 0 && status.st_mode & S_ISVTX && status.st_uid == 0);
}

int abx__projects_add(const char *folder, const char *user_home, abx__error *error) {
  char real[PATH_MAX], git[PATH_MAX];
  if (!realpath(folder, real)) return 0;
  for (bool first = true; abx__can_be_project(real, user_home); first = false, go_up(real))
    if (first || (abx__path(git, NULL, "%s/.git", real) == 0 && access(git, F_OK) == 0))
      ABX__TRY(remember(real, error));
  return 0;
}

/* Walks `path` on from `at`, which is resolved and is "" for the root. */
static bool meets_project(char at[PATH_MAX], const char *path, int *links_left) {
  char target[PATH_MAX];
  if (*path == '/') *at = '\0';
  for (size_t len; *(path += strspn(path, "/")); path += len) {
    len = strcspn(path, "/");
    size_t used = strlen(at);
    if (len == 2 && strncmp(path, "..", 2) == 0) go_up(at);
    if (len <= 2 && strncmp(path, "..", len) == 0) continue;
    if (used + len + 2 > PATH_MAX) return false; /* no such file can be opened */
    at[used] = '/';
    *(char *)mempcpy(at + used + 1, path, len) = '\0';
    if (is_project(at)) return true;
    ssize_t size = readlink(at, target, sizeof target - 1);
    if (size < 0) continue;
    target[size] = at[used] = '\0';
    if (--*links_left < 0 || meets_project(at, target, links_left)) return true;
  }
  return false;
}

bool abx__from_project(const char *path) {
  char at[PATH_MAX];
  return *path != '/' || meets_project(at, path, &(int){MAX_LINKS});
}
