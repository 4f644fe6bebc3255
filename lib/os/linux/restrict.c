/* Makes Landlock rulesets and lowers resource limits. */
#include "os/linux/restrict.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/fs.h"
#include "os/jail.h"

/* Older headers lack the later rights, and the members that hold them. */
#define EVERY_RIGHT_OF_VERSION_1 ((UINT64_C(1) << 13) - 1)
#define RIGHT_TO_TRUNCATE (UINT64_C(1) << 14) /* version 3 */
#define SCOPE_SOCKETS_AND_SIGNALS UINT64_C(3) /* version 6 */

int abx__landlock_version(void) {
  long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
  return version < 0 ? 0 : (int)version;
}

uint64_t abx__landlock_truncate(void) {
  return abx__landlock_version() >= 3 ? RIGHT_TO_TRUNCATE : 0;
}

int abx__landlock_new(void) {
  struct {
    uint64_t files, network, scoped;
  } handled = {.files = EVERY_RIGHT_OF_VERSION_1 | abx__landlock_truncate(),
               .scoped = abx__landlock_version() >= 6 ? SCOPE_SOCKETS_AND_SIGNALS : 0};
  return (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
}

void abx__landlock_allow(int ruleset, int fd, uint64_t rights) {
  struct stat status;
  if (fstat(fd, &status) < 0) return;
  if (S_ISDIR(status.st_mode)) rights |= LANDLOCK_ACCESS_FS_READ_DIR;
  struct landlock_path_beneath_attr rule = {.allowed_access = rights, .parent_fd = fd};
  syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

void abx__landlock_allow_path(int ruleset, const char *path, uint64_t rights) {
  int fd = open(path, O_PATH | O_CLOEXEC);
  if (fd >= 0) abx__landlock_allow(ruleset, fd, rights);
  abx__close(&fd);
}

int abx__lower_limit(int resource, uint64_t most) {
  struct rlimit limit;
  if (getrlimit((unsigned)resource, &limit) < 0) return -1;
  limit.rlim_cur = limit.rlim_max = ABX__MIN(limit.rlim_max, most);
  return setrlimit((unsigned)resource, &limit);
}
