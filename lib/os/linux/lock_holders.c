/* Finds who holds a lock by the locks that /proc/PID/fdinfo lists for each descriptor. */
#include "os/lock_holders.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"

enum { PROC_TEXT_SIZE = 1024 };

/* Leaves `out` empty if the file cannot be read. */
static void read_proc(int pid, const char *name, char out[PROC_TEXT_SIZE]) {
  char path[PATH_MAX];
  int fd = abx__path(path, NULL, "/proc/%d/%s", pid, name) ? -1 : open(path, O_RDONLY | O_CLOEXEC);
  ssize_t len = fd < 0 ? 0 : abx__read_full(fd, out, PROC_TEXT_SIZE - 1);
  out[len > 0 ? len : 0] = '\0';
  abx__close(&fd);
}

bool abx__is_suspended(int pid) {
  char status[PROC_TEXT_SIZE];
  read_proc(pid, "stat", status);
  const char *name_end = strrchr(status, ')');
  return name_end && name_end[1] && (name_end[2] == 'T' || name_end[2] == 't');
}

const char *abx__process_text(char out[48], int pid) {
  if (pid > 0)
    snprintf(out, 48, "process %d%s", pid, abx__is_suspended(pid) ? ", which is suspended" : "");
  else
    snprintf(out, 48, "another process");
  return out;
}

static bool read_locks(int pid, const char *real, abx__holder *out) {
  char path[PATH_MAX], target[PATH_MAX], info[PROC_TEXT_SIZE];
  out->has_flock = out->has_range_lock = false;
  DIR *fds = abx__path(path, NULL, "/proc/%d/fd", pid) == 0 ? opendir(path) : NULL;
  for (struct dirent *entry; fds && (entry = readdir(fds));) {
    ssize_t len = readlinkat(dirfd(fds), entry->d_name, target, sizeof target - 1);
    target[len > 0 ? len : 0] = '\0';
    if (!abx__path_within(target, real) || abx__path(path, NULL, "fdinfo/%s", entry->d_name) < 0)
      continue;
    read_proc(pid, path, info);
    out->has_flock |= strstr(info, " FLOCK ") != NULL;
    out->has_range_lock |= strstr(info, " OFDLCK ") != NULL;
  }
  if (fds) closedir(fds);
  return out->has_flock || out->has_range_lock;
}

/* The next process of /proc with a lock at or beneath `real`, or 0. */
static int next_holder(DIR *proc, const char *real, abx__holder *out) {
  for (struct dirent *entry; proc && (entry = readdir(proc));) {
    int pid = (int)strtol(entry->d_name, NULL, 10);
    if (pid > 0 && read_locks(pid, real, out)) return pid;
  }
  return 0;
}

int abx__lock_holder(const char *path) {
  char real[PATH_MAX];
  DIR *proc = realpath(path, real) ? opendir("/proc") : NULL;
  int pid = next_holder(proc, real, &(abx__holder){0});
  if (proc) closedir(proc);
  return pid;
}

/* The locks are read again once the pidfd is open. If its process has not ended by then, its id
 * cannot have passed to another meanwhile. */
size_t abx__find_holders(const char *path, abx__holder *out, size_t max) {
  char real[PATH_MAX];
  size_t count = 0;
  DIR *proc = realpath(path, real) ? opendir("/proc") : NULL;
  for (int pid; count < max && (pid = next_holder(proc, real, &out[count]));) {
    abx__os_process *process = &out[count].process;
    if (abx__os_process_open(pid, process) < 0) continue;
    if (read_locks(pid, real, &out[count]) &&
        poll(&(struct pollfd){.fd = process->handle, .events = POLLIN}, 1, 0) == 0)
      count++;
    else
      abx__close(&process->handle);
  }
  if (proc) closedir(proc);
  return count;
}
