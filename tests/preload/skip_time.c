/* For LD_PRELOAD: every clock is ahead by as many seconds as the file $SKIP_TIME has bytes. */
#include <stdbool.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

__attribute__((visibility("default"))) int clock_gettime(clockid_t clock, struct timespec *now) {
  const char *path = getenv("SKIP_TIME");
  struct stat status;
  int rc = (int)syscall(SYS_clock_gettime, clock, now);
  bool is_processor_time = clock == CLOCK_THREAD_CPUTIME_ID || clock == CLOCK_PROCESS_CPUTIME_ID;
  if (rc == 0 && !is_processor_time && path && stat(path, &status) == 0)
    now->tv_sec += status.st_size;
  return rc;
}
