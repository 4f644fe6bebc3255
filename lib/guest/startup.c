/* Starts the programs that a box runs by itself, and reports their failures. */
#include "guest/startup.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/fs.h"

#define GROUP GUEST_COMMAND_GROUPS "/startup"

enum { LOG_TAIL = 400, NOT_STARTED = 127 };

char **guest_read_strings(abx__cur *request) {
  uint32_t count = abx__cur_u32(request);
  char **strings = calloc(ABX__MIN(count, request->left) + 1, sizeof *strings);
  for (size_t i = 0; strings && i < count && request->left; i++)
    strings[i] = (char *)abx__cur_string(request);
  return strings;
}

static _Noreturn void run_program(const guest_program *program, int log) {
  abx__error error;
  abx__make_folders(GROUP, 0755, NULL);
  abx__write_all(open(GROUP "/cgroup.procs", O_WRONLY | O_CLOEXEC), "0", 1);
  setsid();
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(log, STDOUT_FILENO);
  dup2(log, STDERR_FILENO);
  environ = program->env;
  if (guest_become(program->user, &error) == 0) {
    bool entered = chdir(program->cwd) == 0;
    if (entered) execvp(program->argv[0], program->argv);
    abx__fail_errno(&error, "%s", entered ? program->argv[0] : program->cwd);
  }
  fprintf(stderr, "%s\n", error.text);
  _exit(NOT_STARTED);
}

pid_t guest_start_program(const guest_program *program, abx__error *error) {
  abx__make_folders("/var/log", 0755, NULL);
  unlink(program->log);
  int log = open(program->log, O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0644);
  if (log >= 0) fchmod(log, 0666); /* programs reopen /dev/stdout */
  /* A full disk must not keep the box from starting. */
  if (log < 0) log = open("/dev/null", O_WRONLY | O_CLOEXEC);
  pid_t pid = fork();
  if (pid == 0) run_program(program, log);
  abx__close(&log);
  return pid < 0 ? abx__fail_errno(error, "cannot start %s", program->argv[0]) : pid;
}

int guest_program_failed(const guest_program *program, int status, abx__error *error) {
  char tail[LOG_TAIL + 1];
  int log = open(program->log, O_RDONLY | O_CLOEXEC);
  lseek(log, -LOG_TAIL, SEEK_END);
  ssize_t len = abx__read_full(log, tail, LOG_TAIL);
  abx__close(&log);
  while (len > 0 && tail[len - 1] == '\n') len--;
  tail[len > 0 ? len : 0] = '\0';
  return abx__fail(error, ABX_EGUEST, "it ended with status %d%s%s",
                   WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
                   *tail ? ": " : "", tail);
}

static int run_to_end(const guest_program *program, abx__error *error) {
  int status = 0;
  pid_t pid = guest_start_program(program, error);
  if (pid < 0) return pid;
  if (waitpid(pid, &status, 0) < 0) return abx__fail_errno(error, "cannot wait for it");
  return status ? guest_program_failed(program, status, error) : 0;
}

static int run_startup(abx__cur request, int fd, abx__error *error) {
  (void)fd;
  guest_program program = {.log = abx__cur_string(&request)};
  program.user = abx__cur_string(&request);
  program.cwd = abx__cur_string(&request);
  program.argv = guest_read_strings(&request);
  program.env = guest_read_strings(&request);
  int rc = program.argv && program.argv[0] && program.env && abx__cur_done(&request)
               ? run_to_end(&program, error)
               : abx__fail(error, ABX_EPROTO, "a malformed command");
  free(program.argv);
  free(program.env);
  return rc;
}

GUEST_SERVICE(startup, .name = "startup", .run = run_startup);
