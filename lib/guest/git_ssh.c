/* Stands in for ssh when git calls it, and passes the call to the host; see wire/git_ssh.h. */
#include "wire/git_ssh.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/fs.h"
#include "guest/guest.h"

enum { SSH_FAILED = 255, CHUNK = 64 * 1024 };

static const struct sockaddr_un address = {AF_UNIX, "\0agentbox-git-ssh"};

/* ---- In the agent ---- */

static abx__stream *waiting;
static guest_watch listener = {.fd = -1};

static void stop_waiting(void *user, const abx__error *error) {
  (void)user, (void)error;
  waiting = NULL;
  guest_watch_set(&listener, 0);
}

static void on_call(void *user, uint32_t events) {
  (void)user, (void)events;
  abx__stream *stream = waiting;
  int fd = accept4(listener.fd, NULL, NULL, SOCK_CLOEXEC);
  if (fd < 0) return;
  stop_waiting(NULL, NULL);
  abx__stream_send(stream, ABX__GIT_SSH_CALLED, NULL, 0);
  guest_bridge(stream, fd);
}

static void open_git_ssh(abx__stream *stream, abx__cur request) {
  static const abx__stream_events events = {abx__stream_refuse, NULL, stop_waiting};
  (void)request;
  if (listener.fd < 0) {
    listener.fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    listener.ready = on_call;
    if (bind(listener.fd, (const struct sockaddr *)&address, sizeof address) != 0 ||
        listen(listener.fd, SOMAXCONN) != 0)
      abx__close(&listener.fd);
  }
  if (listener.fd < 0 || waiting) {
    abx__stream_close(stream, NULL);
    return;
  }
  waiting = stream;
  abx__stream_listen(stream, &events, NULL);
  guest_watch_set(&listener, EPOLLIN);
}

GUEST_SERVICE(git_ssh, .name = "git_ssh", .open = open_git_ssh);

/* ---- In place of ssh ---- */

static int call_host(char **argv) {
  abx__buf words = {0}, request = {0};
  const char *protocol = getenv("GIT_PROTOCOL");
  abx__buf_string(&words, protocol ? protocol : "");
  for (char **word = argv + 1; *word; word++) abx__buf_string(&words, *word);
  abx__buf_blob(&request, words.data, words.len);
  int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (connect(fd, (const struct sockaddr *)&address, sizeof address) != 0)
    abx__close(&fd);
  else
    send(fd, request.data, request.len, MSG_NOSIGNAL);
  abx__buf_free(&words);
  abx__buf_free(&request);
  return fd;
}

static void pass_input_on(int fd) {
  static uint8_t chunk[CHUNK];
  pid_t parent = getpid();
  if (fork() != 0) return;
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(0);
  close(STDOUT_FILENO);
  close(STDERR_FILENO);
  for (ssize_t count; (count = read(STDIN_FILENO, chunk, sizeof chunk)) > 0;)
    if (abx__write_all(fd, chunk, (size_t)count) < 0) break;
  shutdown(fd, SHUT_WR);
  _exit(0);
}

static bool has_own_settings(void) {
  char folder[PATH_MAX];
  const char *home = getenv("HOME");
  return getenv("GIT_SSH") || getenv("SSH_AUTH_SOCK") ||
         (home && abx__path(folder, NULL, "%s/.ssh", home) == 0 && access(folder, F_OK) == 0);
}

static int run_own_ssh(char **argv) {
  int status;
  pid_t pid = fork();
  if (pid == 0) {
    char *named = getenv("GIT_SSH");
    argv[0] = named && strcmp(named, ABX__GIT_SSH_PROGRAM) != 0 ? named : "ssh";
    execvp(argv[0], argv);
    _exit(SSH_FAILED);
  }
  bool exited = pid > 0 && waitpid(pid, &status, 0) == pid && WIFEXITED(status);
  return exited ? WEXITSTATUS(status) : SSH_FAILED;
}

/* A box may have a key and a rule of its own for what the host refuses. */
static int give_up(char **argv, bool may_connect, const char *reason) {
  int status = may_connect || has_own_settings() ? run_own_ssh(argv) : SSH_FAILED;
  if (status == SSH_FAILED) fprintf(stderr, "agentbox: %s\n", reason);
  return status;
}

/* Returns the frame's kind, or -1. */
static int read_frame(int fd, abx__buf *body) {
  uint8_t head[5];
  if (abx__read_full(fd, head, sizeof head) != sizeof head) return -1;
  abx__cur size = abx__cur_of(head + 1, sizeof head - 1);
  size_t len = abx__cur_u32(&size);
  abx__buf_clear(body);
  uint8_t *room = abx__buf_reserve(body, len + 1);
  if (!room || abx__read_full(fd, room, len) != (ssize_t)len) return -1;
  abx__buf_commit(body, len);
  return head[0];
}

static int ssh_main(int argc, char **argv) {
  static abx__buf body;
  (void)argc;
  int fd = call_host(argv);
  if (fd < 0) return give_up(argv, true, "the host's ssh cannot be reached from here");
  for (int kind; (kind = read_frame(fd, &body)) >= 0;) {
    if (kind == ABX__GIT_SSH_EXIT) return body.data[0];
    if (kind == ABX__GIT_SSH_REFUSED) {
      abx__close(&fd);
      return give_up(argv, body.data[0], (const char *)body.data + 1);
    }
    if (kind == ABX__GIT_SSH_ACCEPTED) pass_input_on(fd);
    if (kind == ABX__GIT_SSH_ERRORS) abx__write_all(STDERR_FILENO, body.data, body.len);
    if (kind == ABX__GIT_SSH_OUTPUT && abx__write_all(STDOUT_FILENO, body.data, body.len) < 0)
      break;
  }
  fprintf(stderr, "agentbox: the connection to the host's ssh was lost\n");
  return SSH_FAILED;
}

GUEST_APPLET(ssh, .name = "ssh", .main = ssh_main);
