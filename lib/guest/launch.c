/* Starts a command with its user, folder, environment and standard streams. */
#include "guest/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <termios.h>
#include <unistd.h>

#include "core/fs.h"
#include "guest/root/root.h"
#include "guest/startup.h"
#include "guest/terminal.h"
#include "wire/process.h"

enum { FAILURE_FD = 3, CANNOT_SET_UP = 125, CANNOT_EXECUTE = 126, NOT_FOUND = 127 };
enum { MAX_SPARE_REQUEST = 32 * 1024 }; /* an empty pipe takes it whole */

static int write_group_file(unsigned group, const char *name, const char *text) {
  char path[96];
  snprintf(path, sizeof path, GUEST_COMMAND_GROUPS "/%u/%s", group, name);
  int fd = open(path, O_WRONLY | O_CLOEXEC);
  int rc = fd < 0 || write(fd, text, strlen(text)) < 0 ? -1 : 0;
  abx__close(&fd);
  return rc;
}

static void join_group(unsigned group) {
  char path[96];
  snprintf(path, sizeof path, GUEST_COMMAND_GROUPS "/%u", group);
  if (mkdir(path, 0755) < 0 && errno == ENOENT && mkdir(GUEST_COMMAND_GROUPS, 0755) == 0)
    mkdir(path, 0755);
  write_group_file(group, "cgroup.procs", "0");
}

void guest_kill_tree(const guest_command *command) {
  /* It may not have joined its group yet. */
  if (command->pid) kill(command->pid, SIGKILL);
  if (write_group_file(command->group, "cgroup.kill", "1") < 0 && command->pid)
    kill(-command->pid, SIGKILL);
}

void guest_forget_tree(const guest_command *command) {
  char path[96];
  snprintf(path, sizeof path, GUEST_COMMAND_GROUPS "/%u", command->group);
  rmdir(path);
}

static _Noreturn void give_up(int status, const abx__error *error) {
  abx__write_all(FAILURE_FD, error->text, strlen(error->text));
  _exit(status);
}

static void settle_in(const guest_command *command, const int ends[4]) {
  setsid();
  if (command->job_control) guest_allow_suspension();
  join_group(command->group);
  /* The agent holds 0 to 2, and `ends[3]` came last, so no end is overwritten before it is used. */
  for (int fd = 0; fd < FAILURE_FD; fd++) dup2(ends[fd], fd);
  dup3(ends[FAILURE_FD], FAILURE_FD, O_CLOEXEC);
  syscall(SYS_close_range, FAILURE_FD + 1, ~0U, 0);
  if (command->tty) ioctl(0, TIOCSCTTY, 0);
  /* Programs reopen /dev/stdout, which takes the permission of the pipe or terminal. */
  for (int fd = 0; fd < FAILURE_FD; fd++) fchmod(fd, 0666);
}

static _Noreturn void run_command(abx__cur request) {
  abx__error error;
  const char *user = abx__cur_string(&request);
  const char *cwd = abx__cur_string(&request);
  char **argv = guest_read_strings(&request);
  environ = guest_read_strings(&request);
  if (!argv || !environ || !argv[0] || !abx__cur_done(&request)) {
    abx__fail(&error, ABX_EINVAL, "a malformed command");
    give_up(CANNOT_SET_UP, &error);
  }
  guest_install_terminfo();
  if (guest_become(user, &error) < 0) give_up(CANNOT_SET_UP, &error);
  if (chdir(cwd) < 0) {
    abx__fail_errno(&error, "cannot enter %s", cwd);
    give_up(CANNOT_SET_UP, &error);
  }
  setenv("PWD", cwd, 1);
  execvp(argv[0], argv);
  if (errno == ENOENT && !strchr(argv[0], '/'))
    abx__fail(&error, ABX_ENOENT, "%s: command not found", argv[0]);
  else
    abx__fail_errno(&error, "%s", argv[0]);
  give_up(error.code == ABX_ENOENT ? NOT_FOUND : CANNOT_EXECUTE, &error);
}

static int open_terminal(guest_command *command, int ends[4], struct winsize size) {
  struct termios modes;
  command->output = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK);
  if (command->output < 0 || unlockpt(command->output) < 0) return -1;
  command->input = fcntl(command->output, F_DUPFD_CLOEXEC, 0);
  ends[0] = ioctl(command->output, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
  if (command->input < 0 || ends[0] < 0 || tcgetattr(ends[0], &modes) < 0) return -1;
  modes.c_iflag |= IUTF8;
  tcsetattr(ends[0], TCSANOW, &modes);
  ioctl(command->output, TIOCSWINSZ, &size);
  ends[1] = fcntl(ends[0], F_DUPFD_CLOEXEC, 0);
  ends[2] = fcntl(ends[0], F_DUPFD_CLOEXEC, 0);
  return ends[1] < 0 || ends[2] < 0 ? -1 : 0;
}

static int open_pipe(int *ours, int *theirs, bool we_write) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) < 0) return -1;
  *ours = ends[we_write];
  *theirs = ends[!we_write];
  return fcntl(*ours, F_SETFL, O_NONBLOCK);
}

static int open_pipes(guest_command *command, int ends[4], bool has_input) {
  if (!has_input) ends[0] = open("/dev/null", O_RDONLY | O_CLOEXEC);
  if (has_input ? open_pipe(&command->input, &ends[0], true) < 0 : ends[0] < 0) return -1;
  if (open_pipe(&command->output, &ends[1], false) < 0) return -1;
  return open_pipe(&command->errors, &ends[2], false);
}

/* As fork(). The child is in its own group and session, with its standard streams. */
static pid_t fork_command(uint8_t flags, struct winsize size, guest_exit_handler exited, void *user,
                          guest_command *out) {
  static unsigned last_group;
  *out = (guest_command){.group = ++last_group,
                         .input = -1,
                         .output = -1,
                         .errors = -1,
                         .failure = -1,
                         .tty = flags & ABX__EXEC_TTY,
                         .job_control = flags & ABX__EXEC_JOB_CONTROL};
  int ends[4] = {-1, -1, -1, -1};
  int rc =
      out->tty ? open_terminal(out, ends, size) : open_pipes(out, ends, flags & ABX__EXEC_STDIN);
  if (rc == 0) rc = open_pipe(&out->failure, &ends[FAILURE_FD], false);
  pid_t pid = rc < 0 ? -1 : guest_fork(exited, user);
  if (pid == 0) settle_in(out, ends);
  for (size_t i = 0; pid != 0 && i < ABX__COUNT(ends); i++) abx__close(&ends[i]);
  out->pid = pid < 0 ? 0 : pid;
  return pid;
}

/* ---- A process that waits in the template to become the first command, which spares an emulator
 * the kernel's code for fork, pipes and cgroups. Its standard input brings the request first. ----
 */

static struct {
  guest_command command; /* its pid is 0 once it is taken or gone */
  guest_exit_handler exited;
  void *user;
} spare;

static void drop_spare(void) {
  guest_command *command = &spare.command;
  int *fds[] = {&command->input, &command->output, &command->errors, &command->failure};
  for (size_t i = 0; command->pid && i < ABX__COUNT(fds); i++) abx__close(fds[i]);
  command->pid = 0;
}

static void on_spare_exit(void *unused, int status) {
  (void)unused;
  drop_spare();
  if (spare.exited)
    spare.exited(spare.user, status);
  else
    guest_forget_tree(&spare.command);
}

void guest_launch_spare(void) {
  static uint8_t request[MAX_SPARE_REQUEST];
  uint32_t head[2]; /* flags, length */
  if (fork_command(ABX__EXEC_STDIN, (struct winsize){0}, on_spare_exit, NULL, &spare.command))
    return;
  if (guest_root_enter(NULL) < 0 || abx__read_full(0, head, sizeof head) != sizeof head ||
      head[1] > sizeof request || abx__read_full(0, request, head[1]) != head[1])
    _exit(CANNOT_SET_UP);
  if (!(head[0] & ABX__EXEC_STDIN)) dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), 0);
  run_command(abx__cur_of(request, head[1]));
}

static bool hand_to_spare(uint8_t flags, abx__cur request) {
  uint32_t head[2] = {flags, (uint32_t)request.left};
  struct iovec parts[] = {{head, sizeof head}, {(void *)request.at, request.left}};
  return spare.command.pid && !(flags & ABX__EXEC_TTY) && request.left <= MAX_SPARE_REQUEST &&
         writev(spare.command.input, parts, 2) == (ssize_t)(sizeof head + request.left);
}

int guest_launch(abx__cur request, guest_exit_handler exited, void *user, guest_command *out,
                 abx__error *error) {
  uint8_t flags = abx__cur_u8(&request);
  struct winsize size = {0};
  size.ws_row = abx__cur_u16(&request);
  size.ws_col = abx__cur_u16(&request);
  if (hand_to_spare(flags, request)) {
    *out = spare.command;
    if (!(flags & ABX__EXEC_STDIN)) abx__close(&out->input);
    spare.command.pid = 0;
    spare.exited = exited;
    spare.user = user;
    return 0;
  }
  drop_spare();
  pid_t pid = fork_command(flags, size, exited, user, out);
  if (pid == 0) run_command(request);
  return pid < 0 ? abx__fail_errno(error, "cannot start a process in the guest") : 0;
}
