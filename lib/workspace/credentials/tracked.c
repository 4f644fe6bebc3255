/* Finds out whether git tracks a file. */
#include <unistd.h>

#include "workspace/credentials/credentials.h"
#include "workspace/git/repository.h"

static bool tracks(const char *top, const char *name) {
  abx__repository *repository;
  if (abx__repository_open(NULL, top, "", "", &repository, &(abx__error){0}) < 0) return false;
  bool found = abx__repository_tracks(repository, name, false);
  abx__repository_free(repository);
  return found;
}

const char *abx__tracked_name(const char *path) {
  char top[PATH_MAX], marker[PATH_MAX];
  if (abx__path(top, NULL, "%s", path) < 0) return NULL;
  for (char *slash; (slash = strrchr(top, '/'));) {
    *slash = '\0';
    if (abx__path(marker, NULL, "%s/.git", top) < 0 || access(marker, F_OK) != 0) continue;
    const char *name = path + (slash - top) + 1;
    return tracks(top, name) ? name : NULL;
  }
  return NULL;
}
