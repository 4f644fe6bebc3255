/* Sets up the jail's Landlock rules. */
#include <fcntl.h>
#include <linux/landlock.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/fs.h"
#include "os/jail.h"

/* Older headers lack the later rights, and the members that hold them. */
#define EVERY_RIGHT_OF_VERSION_1 ((UINT64_C(1) << 13) - 1)
#define RIGHT_TO_TRUNCATE (UINT64_C(1) << 14) /* version 3 */
#define SCOPE_SOCKETS_AND_SIGNALS UINT64_C(3) /* version 6 */

#define READ LANDLOCK_ACCESS_FS_READ_FILE
#define WRITE LANDLOCK_ACCESS_FS_WRITE_FILE
#define RUN (READ | LANDLOCK_ACCESS_FS_EXECUTE)
#define OWN (READ | WRITE | LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_SOCK)

int abx__landlock_version(void) {
  long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
  return version < 0 ? 0 : (int)version;
}

/* A rule that cannot be added only leaves the VMM with fewer rights. */
static void allow_fd(int ruleset, int fd, uint64_t rights) {
  struct landlock_path_beneath_attr rule = {.allowed_access = rights, .parent_fd = fd};
  syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

static void allow_path(int ruleset, const char *path, uint64_t rights) {
  struct stat status;
  int fd = open(path, O_PATH | O_CLOEXEC);
  if (fd >= 0 && fstat(fd, &status) == 0)
    allow_fd(ruleset, fd, rights | (S_ISDIR(status.st_mode) ? LANDLOCK_ACCESS_FS_READ_DIR : 0));
  abx__close(&fd);
}

static void allow_system(int ruleset) {
  static const char *const software[] = {"/usr",   "/bin",       "/lib",
                                         "/lib64", "/nix/store", "/gnu/store"};
  static const char *const facts[] = {"/etc/ld.so.cache", "/etc/localtime", "/sys/devices/system",
                                      "/sys/kernel/mm",   "/proc/cpuinfo",  "/dev/urandom"};
  for (size_t i = 0; i < ABX__COUNT(software); i++) allow_path(ruleset, software[i], RUN);
  for (size_t i = 0; i < ABX__COUNT(facts); i++) allow_path(ruleset, facts[i], READ);
  allow_path(ruleset, "/dev/null", READ | WRITE);
}

/* A VMM in PREFIX/bin needs its libraries and firmware, but PREFIX may be the home folder. */
static void allow_program(int ruleset, const char *program) {
  static const char *const beside[] = {"lib", "lib64", "share/qemu", "share/seabios"};
  char real[PATH_MAX], path[PATH_MAX];
  allow_path(ruleset, program, RUN);
  if (!realpath(program, real)) return;
  int len = (int)(strrchr(real, '/') - real);
  for (size_t i = 0; i < ABX__COUNT(beside); i++) {
    if (abx__path(path, NULL, "%.*s/../%s", len, real, beside[i]) == 0)
      allow_path(ruleset, path, RUN);
  }
}

/* It reopens some through /proc/self/fd, with no more rights than the descriptor has. */
static void allow_inherited(abx__confinement *confinement) {
  for (size_t i = 0; i < confinement->fd_count; i++) {
    int fd = confinement->fds[i];
    struct stat status;
    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode)) continue;
    bool writable = (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR;
    if (confinement->ruleset >= 0)
      allow_fd(confinement->ruleset, fd, READ | (writable ? WRITE : 0));
    if ((uint64_t)status.st_size > confinement->largest_file)
      confinement->largest_file = (uint64_t)status.st_size;
  }
}

int abx__confinement_files(abx__confinement *confinement, abx__error *error) {
  int version = abx__landlock_version();
  uint64_t resize = version >= 3 ? RIGHT_TO_TRUNCATE : 0;
  struct {
    uint64_t files, network, scoped;
  } handled = {.files = EVERY_RIGHT_OF_VERSION_1 | resize,
               .scoped = version >= 6 ? SCOPE_SOCKETS_AND_SIGNALS : 0};
  if (version > 0) {
    confinement->ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    if (confinement->ruleset < 0) return abx__fail_errno(error, "cannot make the VMM's jail");
    allow_system(confinement->ruleset);
    allow_program(confinement->ruleset, confinement->program);
    if (confinement->folder) allow_path(confinement->ruleset, confinement->folder, OWN | resize);
    if (confinement->kvm) allow_path(confinement->ruleset, "/dev/kvm", READ | WRITE);
  }
  confinement->largest_file = confinement->memory;
  allow_inherited(confinement);
  return 0;
}
