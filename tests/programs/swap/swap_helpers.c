/* Runs the program that $SWAP_HELPER_role names in place of that role's helper. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "loop/helper.h"

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
int __real_abx__helper_program(const char *role, abx__error *error);

int __wrap_abx__helper_program(const char *role, abx__error *error) {
  char name[64];
  snprintf(name, sizeof name, "SWAP_HELPER_%s", role);
  const char *path = getenv(name);
  if (!path) return __real_abx__helper_program(role, error);
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  return fd < 0 ? abx__fail_errno(error, "cannot open %s", path) : fd;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
