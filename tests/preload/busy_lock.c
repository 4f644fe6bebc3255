/* For LD_PRELOAD: the first flock() of the file $BUSY_LOCK fails as if another process held it for
 * a moment. That first attempt deletes the file $BUSY_LOCK_ARMED. */
#include <errno.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((visibility("default"))) int flock(int fd, int operation) {
  const char *path = getenv("BUSY_LOCK"), *armed = getenv("BUSY_LOCK_ARMED");
  struct stat wanted, given;
  if (path && armed && stat(path, &wanted) == 0 && fstat(fd, &given) == 0 &&
      wanted.st_dev == given.st_dev && wanted.st_ino == given.st_ino && unlink(armed) == 0) {
    errno = EWOULDBLOCK;
    return -1;
  }
  return (int)syscall(SYS_flock, fd, operation);
}
