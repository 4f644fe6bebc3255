/* Counts the host descriptors that guests' connections use. */
#include "net/descriptors.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

/* Each call for a copy gives the next free number, so no table has to be counted. */
bool abx__descriptors_to_spare(int any, int count) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_NOFILE, &limit) < 0) return false;
  int number = -1;
  for (int i = 0; i < count; i++) {
    number = fcntl(any, F_DUPFD_CLOEXEC, number + 1);
    if (number < 0) return false;
    close(number);
  }
  return (rlim_t)number < limit.rlim_cur - limit.rlim_cur / 8;
}
