/* For LD_PRELOAD: copying a file waits for as long as the folder $HOLD_COPY exists. A copy that is
 * waiting makes the file "held" in that folder. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((visibility("default"))) ssize_t copy_file_range(int from, off64_t *from_at, int to,
                                                               off64_t *to_at, size_t len,
                                                               unsigned flags) {
  const char *path = getenv("HOLD_COPY");
  int folder = path ? open(path, O_PATH | O_CLOEXEC) : -1;
  if (folder >= 0) {
    close(openat(folder, "held", O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    close(folder);
    while (access(path, F_OK) == 0) usleep(20 * 1000);
  }
  return syscall(SYS_copy_file_range, from, from_at, to, to_at, len, flags);
}
