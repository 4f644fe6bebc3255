/* Runs a function in a confined child process. The library has no executable of its own to start,
 * so the child is a plain fork. Another thread may have held a lock just then. Waiting for a lock
 * therefore kills the child, and it is tried again. */
#include "workspace/branch/confined.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "os/jail_fork.h"
#include "os/process.h"

enum { POLL_MS = 100, ATTEMPTS = 4 };

/* Shared with the child, so untrusted. */
typedef struct verdict {
  bool given;
  abx__error error;
} verdict;

static _Noreturn void be_child(const abx__confined_spec *spec, uint64_t memory, verdict *out) {
  if (abx__jail_fork_enter(spec->out, spec->max_output, memory) != 0)
    abx__fail_errno(&out->error, "cannot confine the process for %s", spec->what);
  else if (spec->run(spec->user, spec->out, &out->error) >= 0)
    out->error.code = 0;
  out->given = true;
  abx__jail_fork_exit();
}

/* Returns the signal that ended it, 0, or an error. */
static int wait_for(abx__job *job, const abx__confined_spec *spec, pid_t pid, abx__error *error) {
  abx__os_process child;
  if (abx__os_process_open(pid, &child) < 0 && errno == ESRCH)
    return 0; /* the embedder has reaped it */
  int rc =
      child.handle < 0 ? abx__fail_errno(error, "cannot watch the process for %s", spec->what) : 0;
  struct pollfd ended = {.fd = child.handle, .events = POLLIN};
  for (uint64_t waited = 0; rc == 0 && poll(&ended, 1, POLL_MS) <= 0; waited += POLL_MS) {
    if (abx__job_cancelled(job)) rc = abx__fail(error, ABX_ECANCELED, "cancelled");
    if (waited > spec->max_seconds * 1000)
      rc = abx__fail(error, ABX_ETIMEDOUT, "%s took more than %llu seconds", spec->what,
                     (unsigned long long)spec->max_seconds);
  }
  if (child.handle < 0) {
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
    return rc;
  }
  int killed_by;
  abx__os_process_signal(&child, SIGKILL);
  abx__os_process_reap(&child, &killed_by);
  close(child.handle);
  return rc < 0 ? rc : killed_by;
}

int abx__run_confined(abx__job *job, const abx__confined_spec *spec, abx__error *error) {
  verdict *shared =
      mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return abx__fail_memory(error);
  int rc = SIGSYS;
  for (int attempt = 0; rc == SIGSYS && attempt < ATTEMPTS; attempt++) {
    uint64_t memory = abx__data_in_use() + spec->max_memory;
    pid_t pid = ftruncate(spec->out, 0) == 0 && lseek(spec->out, 0, SEEK_SET) == 0 ? fork() : -1;
    if (pid == 0) be_child(spec, memory, shared);
    rc = pid < 0 ? abx__fail_errno(error, "cannot start the process for %s", spec->what)
                 : wait_for(job, spec, pid, error);
  }
  char said[sizeof shared->error.text];
  int code = shared->error.code;
  if (rc >= 0 && !*(volatile uint8_t *)&shared->given)
    rc = abx__fail(error, ABX_EGUEST, "the process for %s crashed; nothing was taken", spec->what);
  else if (rc >= 0)
    rc = code == 0 ? 0
                   : abx__fail(error, code == ABX_ELIMIT ? code : ABX_EGUEST, "%s",
                               abx__escape_into(said, sizeof said, shared->error.text,
                                                strnlen(shared->error.text, sizeof said)));
  munmap(shared, sizeof *shared);
  return rc;
}
