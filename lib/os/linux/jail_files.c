/* Sets up the jail's Landlock rules. */
#include <fcntl.h>
#include <linux/landlock.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fs.h"
#include "os/jail.h"
#include "os/linux/restrict.h"

#define READ LANDLOCK_ACCESS_FS_READ_FILE
#define WRITE LANDLOCK_ACCESS_FS_WRITE_FILE
#define RUN (READ | LANDLOCK_ACCESS_FS_EXECUTE)
#define OWN (READ | WRITE | LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_SOCK)

static void allow_system(int ruleset) {
  static const char *const software[] = {"/usr",   "/bin",       "/lib",
                                         "/lib64", "/nix/store", "/gnu/store"};
  static const char *const facts[] = {"/etc/ld.so.cache", "/etc/localtime", "/sys/devices/system",
                                      "/sys/kernel/mm",   "/proc/cpuinfo",  "/dev/urandom"};
  for (size_t i = 0; i < ABX__COUNT(software); i++)
    abx__landlock_allow_path(ruleset, software[i], RUN);
  for (size_t i = 0; i < ABX__COUNT(facts); i++) abx__landlock_allow_path(ruleset, facts[i], READ);
  abx__landlock_allow_path(ruleset, "/dev/null", READ | WRITE);
}

/* A VMM in PREFIX/bin needs its libraries and firmware, but PREFIX may be the home folder. */
static void allow_program(int ruleset, const char *program) {
  static const char *const beside[] = {"lib", "lib64", "share/qemu", "share/seabios"};
  char real[PATH_MAX], path[PATH_MAX];
  abx__landlock_allow_path(ruleset, program, RUN);
  if (!realpath(program, real)) return;
  int len = (int)(strrchr(real, '/') - real);
  for (size_t i = 0; i < ABX__COUNT(beside); i++) {
    if (abx__path(path, NULL, "%.*s/../%s", len, real, beside[i]) == 0)
      abx__landlock_allow_path(ruleset, path, RUN);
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
      abx__landlock_allow(confinement->ruleset, fd, READ | (writable ? WRITE : 0));
    if ((uint64_t)status.st_size > confinement->largest_file)
      confinement->largest_file = (uint64_t)status.st_size;
  }
}

int abx__confinement_files(abx__confinement *confinement, abx__error *error) {
  if (abx__landlock_version() > 0) {
    confinement->ruleset = abx__landlock_new();
    if (confinement->ruleset < 0) return abx__fail_errno(error, "cannot make the VMM's jail");
    allow_system(confinement->ruleset);
    allow_program(confinement->ruleset, confinement->program);
    if (confinement->folder)
      abx__landlock_allow_path(confinement->ruleset, confinement->folder,
                               OWN | abx__landlock_truncate());
    if (confinement->kvm) abx__landlock_allow_path(confinement->ruleset, "/dev/kvm", READ | WRITE);
  }
  confinement->largest_file = confinement->memory;
  allow_inherited(confinement);
  return 0;
}
