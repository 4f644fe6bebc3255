/* Tries a lock again and again, so that the wait can be cancelled. */
#include "loop/lock_wait.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <unistd.h>

#include "core/text.h"
#include "os/lock_holders.h"

enum { LOCK_POLL_MS = 20 };

int abx__flock_waiting(abx__job *job, int fd, int kind, const char *path, const char *what,
                       bool takes_long, abx__error *error) {
  bool said = false;
  for (uint64_t waited = LOCK_POLL_MS;; waited += LOCK_POLL_MS) {
    if (flock(fd, kind | LOCK_NB) == 0) return 0;
    if (errno != EWOULDBLOCK) return abx__fail_errno(error, "cannot lock %s", ABX__SHOWN(path));
    if (abx__job_cancelled(job)) return abx__fail(error, ABX_ECANCELED, "cancelled");
    if (!said && waited % ABX__WAIT_NOTICE_MS == 0) {
      int pid = abx__lock_holder(path);
      said = !takes_long || abx__is_suspended(pid);
      if (said)
        abx__job_notice(job, "waiting", "waiting for %s (%s)", what, ABX__PROCESS_TEXT(pid));
      else
        abx__job_progress(job, "waiting for another process", 0, 0, "");
    }
    poll(NULL, 0, LOCK_POLL_MS);
  }
}

int abx__lock_waiting(abx__job *job, const char *path, const char *what, bool takes_long,
                      abx__error *error) {
  int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (fd < 0) return abx__fail_errno(error, "cannot open %s", ABX__SHOWN(path));
  int rc = abx__flock_waiting(job, fd, LOCK_EX, path, what, takes_long, error);
  if (rc < 0) close(fd);
  return rc < 0 ? rc : fd;
}
