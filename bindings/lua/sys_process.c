/* Implements the functions of agentbox.sys for signals and child processes. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "binding.h"

static int signal_pipe[2] = {-1, -1};
static volatile sig_atomic_t patience, unheeded_signal;

static void on_signal(int number) {
  int saved = errno;
  unsigned char byte = (unsigned char)number;
  if (write(signal_pipe[1], &byte, 1) == 1 && patience && !unheeded_signal) {
    unheeded_signal = number;
    alarm((unsigned)patience);
  }
  errno = saved;
}

static void on_alarm(int number) {
  int fatal = unheeded_signal ? unheeded_signal : number;
  abx__lua_restore_terminal();
  signal(fatal, SIG_DFL);
  raise(fatal);
}

static int sys_catch(lua_State *L) {
  int number = abx__lua_check_int(L, 1);
  if (signal_pipe[0] < 0 && pipe2(signal_pipe, O_CLOEXEC | O_NONBLOCK) < 0)
    return abx__lua_errno(L);
  struct sigaction before, action = {.sa_handler = on_signal};
  if (sigaction(number, NULL, &before) < 0) return abx__lua_errno(L);
  /* If SIGHUP was ignored, as under nohup, it stays ignored. */
  if (number != SIGHUP || before.sa_handler != SIG_IGN) sigaction(number, &action, NULL);
  lua_pushinteger(L, signal_pipe[0]);
  return 1;
}

static int sys_release(lua_State *L) {
  signal(abx__lua_check_int(L, 1), SIG_DFL);
  return 0;
}

/* Other threads may take a signal for the group, so this one stops on a signal of its own. The
 * SIGCONT that ends the stop discards whichever of the two is still pending. */
static int sys_suspend(lua_State *L) {
  struct sigaction before;
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGTSTP);
  sigaction(SIGTSTP, &(struct sigaction){.sa_handler = SIG_DFL}, &before);
  pthread_sigmask(SIG_BLOCK, &stop, NULL);
  raise(SIGTSTP);
  if (lua_toboolean(L, 1)) kill(0, SIGTSTP);
  pthread_sigmask(SIG_UNBLOCK, &stop, NULL);
  sigaction(SIGTSTP, &before, NULL);
  return 0;
}

static int sys_patience(lua_State *L) {
  patience = abx__lua_check_int(L, 1);
  alarm(0);
  unheeded_signal = 0;
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL);
  return 0;
}

/* The child gets its own session, `channel` as descriptor 3, and none of our other descriptors. */
static int plan_detached(posix_spawn_file_actions_t *actions, int channel) {
  int rc = posix_spawn_file_actions_adddup2(actions, channel, ABX__LUA_CHANNEL_FD);
  for (int fd = 0; !rc && fd < ABX__LUA_CHANNEL_FD; fd++)
    rc = posix_spawn_file_actions_addopen(actions, fd, "/dev/null", O_RDWR, 0);
  return rc ? rc : posix_spawn_file_actions_addclosefrom_np(actions, ABX__LUA_CHANNEL_FD + 1);
}

static int spawn(pid_t *pid, const char *program, const char **argv, const char **env,
                 int channel) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  int rc = posix_spawn_file_actions_init(&actions);
  if (rc) return rc;
  rc = posix_spawnattr_init(&attributes);
  if (!rc) {
    if (channel >= 0) rc = plan_detached(&actions, channel);
    if (!rc && channel >= 0) rc = posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    if (!rc)
      rc = posix_spawn(pid, program, &actions, &attributes, (char *const *)argv,
                       env ? (char *const *)env : environ);
    posix_spawnattr_destroy(&attributes);
  }
  posix_spawn_file_actions_destroy(&actions);
  return rc;
}

static int sys_spawn(lua_State *L) {
  const char *program = abx__lua_check_text(L, 1);
  int channel = lua_isnoneornil(L, 3) ? -1 : abx__lua_check_int(L, 3);
  int has_env = !lua_isnoneornil(L, 4);
  size_t count;
  const char **argv = abx__lua_check_words(L, 2, &count);
  const char **env = has_env ? abx__lua_check_words(L, 4, &count) : NULL;
  pid_t pid = 0;
  errno = spawn(&pid, program, argv, env, channel);
  if (errno) return abx__lua_errno(L);
  lua_pushinteger(L, pid);
  return 1;
}

static int sys_host_program(lua_State *L) {
  abx_value *found;
  if (abx_host_program(abx__lua_check_text(L, 1), &found) < 0) return 0;
  abx__lua_push_value(L, found);
  abx_value_free(found);
  return 1;
}

static int sys_pidfd(lua_State *L) {
  long fd = syscall(SYS_pidfd_open, abx__lua_check_int(L, 1), 0);
  if (fd < 0) return abx__lua_errno(L);
  lua_pushinteger(L, fd);
  return 1;
}

static int sys_reap(lua_State *L) {
  int status;
  while (waitpid(abx__lua_check_int(L, 1), &status, 0) < 0)
    if (errno != EINTR) return abx__lua_errno(L);
  lua_pushinteger(L, WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
  return 1;
}

static int sys_resume(lua_State *L) {
  int pid = abx__lua_check_int(L, 1);
  luaL_argcheck(L, pid > 0, 1, "not a process");
  return luaL_fileresult(L, kill(pid, SIGCONT) == 0, NULL);
}

static int sys_close_on_exec(lua_State *L) {
  return luaL_fileresult(L, fcntl(abx__lua_check_int(L, 1), F_SETFD, FD_CLOEXEC) == 0, NULL);
}

const luaL_Reg abx__lua_process_functions[] = {{"catch", sys_catch},
                                               {"release", sys_release},
                                               {"suspend", sys_suspend},
                                               {"patience", sys_patience},
                                               {"spawn", sys_spawn},
                                               {"host_program", sys_host_program},
                                               {"pidfd", sys_pidfd},
                                               {"reap", sys_reap},
                                               {"resume", sys_resume},
                                               {"close_on_exec", sys_close_on_exec},
                                               {"take_spare_owner", abx__lua_take_spare_owner},
                                               {NULL, NULL}};
