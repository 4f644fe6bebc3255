/* Finds a project's installed dependencies, which a box borrows and does not copy. Blocking. */
#pragma once

#include "workspace/copy_in/scan.h"

/* Gives a list of paths from the top of the workspace, after a scan has run. Those of a repository
 * above it start with "../". The others are also added to the scan's rules. */
int abx__find_dependencies(abx__scan *scan, json_t **out, abx__error *error);

/* Whether CMake or Meson has configured it. */
bool abx__is_build_folder(int within_fd, const char *folder);

static inline bool abx__is_above(const char *dependency) {
  return strncmp(dependency, "../", 3) == 0;
}
