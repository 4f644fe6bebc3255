/* Warms up the guest's kernel before a template is saved. An emulator translates each piece of the
 * kernel when a clone first runs it, which is most of what a start costs. While one CPU builds the
 * root, another therefore goes through the motions of running a command, so that the real one finds
 * its code translated. It leaves nothing behind. */
#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/fs.h"
#include "guest/activity/process_log.h"
#include "guest/boot/boot.h"
#include "wire/handshake.h"
#include "wire/root.h"

#define GROUPS "/sys/fs/cgroup"
#define OWN_GROUP GROUPS "/rehearsal"

static void join_group(const char *members) {
  int fd = open(members, O_WRONLY | O_CLOEXEC);
  if (fd >= 0) abx__write_all(fd, "0", 1);
  abx__close(&fd);
}

static int leave(int argc, char **argv) {
  (void)argv;
  if (argc == 1) return 0;
  join_group(GROUPS "/cgroup.procs");
  return rmdir(OWN_GROUP) < 0;
}

GUEST_APPLET(rehearsal, .name = "rehearsal", .main = leave);

static void rehearse_launch(void) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) == 0) dup2(ends[1], STDOUT_FILENO);
  fchmod(STDOUT_FILENO, 0666);
  setsid();
  syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0);
  if (mkdir(OWN_GROUP, 0755) == 0) join_group(OWN_GROUP "/cgroup.procs");
}

/* With a root, the first command has been launched already (guest/launch.c). */
static _Noreturn void rehearse(bool has_root) {
  if (!has_root) rehearse_launch();
  if (setgroups(0, NULL) == 0 && setgid(0) == 0 && setuid(0) == 0 && chdir("/") == 0) {
    /* The first command will share this program's C library. The agent is static, so it warms none.
     */
    if (has_root) execl("/" ABX__RESIDENT_FOLDER ABX__BUSYBOX_FILE, "true", (char *)NULL);
    execl("/init", "rehearsal", has_root ? NULL : "launched", (char *)NULL);
  }
  _exit(leave(1 + !has_root, NULL));
}

int guest_rehearsal_prepare(bool has_root) {
  long cpus = sysconf(_SC_NPROCESSORS_ONLN);
  int cue[2];
  if (!getenv(ABX__BOOT_EMULATED) || cpus < 2 || pipe2(cue, O_CLOEXEC) < 0) return -1;
  pid_t child = fork();
  if (child != 0) {
    guest_process_log_ignore(child);
    close(cue[0]);
    return cue[1];
  }
  close(cue[1]);
  cpu_set_t last;
  CPU_ZERO(&last);
  CPU_SET((size_t)cpus - 1, &last);
  sched_setaffinity(0, sizeof last, &last);
  poll(&(struct pollfd){.fd = cue[0]}, 1, -1);
  rehearse(has_root);
}
