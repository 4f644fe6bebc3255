/* Implements agentbox.sys, the system calls that the command line needs and Lua lacks;
 * lua/types/sys.lua describes it. This file has descriptors and paths. A failure returns nil, a
 * message and errno. */
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "binding.h"

enum { MAX_POLLED = 32, READ_SIZE = 64 * 1024 };

int abx__lua_check_int(lua_State *L, int index) {
  lua_Integer number = luaL_checkinteger(L, index);
  luaL_argcheck(L, number >= INT_MIN && number <= INT_MAX, index, "out of range");
  return (int)number;
}

int abx__lua_errno(lua_State *L) { return luaL_fileresult(L, 0, NULL); }

static int sys_poll(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  int timeout = abx__lua_check_int(L, 2);
  struct pollfd polled[MAX_POLLED];
  nfds_t count = 0;
  for (lua_pushnil(L); lua_next(L, 1); lua_pop(L, 1)) {
    luaL_argcheck(L, count < MAX_POLLED, 1, "too many descriptors");
    polled[count++] = (struct pollfd){(int)lua_tointeger(L, -2), (short)lua_tointeger(L, -1), 0};
  }
  if (poll(polled, count, timeout) < 0 && errno != EINTR) return abx__lua_errno(L);
  lua_newtable(L);
  for (nfds_t i = 0; i < count; i++) {
    if (!polled[i].revents) continue;
    bool broken = polled[i].revents & (POLLERR | POLLHUP | POLLNVAL);
    lua_pushinteger(L, broken ? polled[i].events : polled[i].revents);
    lua_rawseti(L, -2, polled[i].fd);
  }
  return 1;
}

static int sys_read(lua_State *L) {
  char buffer[READ_SIZE];
  ssize_t got = read(abx__lua_check_int(L, 1), buffer, sizeof buffer);
  if (got < 0) return abx__lua_errno(L);
  lua_pushlstring(L, buffer, (size_t)got);
  return 1;
}

/* Standard output is shared with other processes, so it cannot be made non-blocking. A pipe that
 * polls as writable takes PIPE_BUF bytes without blocking. */
static int sys_write(lua_State *L) {
  int fd = abx__lua_check_int(L, 1);
  size_t len, done = (size_t)luaL_optinteger(L, 3, 0);
  const char *data = luaL_checklstring(L, 2, &len);
  struct stat status;
  size_t step = fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? len : PIPE_BUF;
  while (done < len && poll(&(struct pollfd){fd, POLLOUT, 0}, 1, 0) > 0) {
    ssize_t wrote = write(fd, data + done, len - done < step ? len - done : step);
    if (wrote < 0 && (errno == EINTR || errno == EAGAIN)) break;
    if (wrote < 0) return abx__lua_errno(L);
    done += (size_t)wrote;
  }
  lua_pushinteger(L, (lua_Integer)done);
  return 1;
}

static int sys_close(lua_State *L) {
  close(abx__lua_check_int(L, 1));
  return 0;
}

static int sys_socketpair(lua_State *L) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) return abx__lua_errno(L);
  lua_pushinteger(L, ends[0]);
  lua_pushinteger(L, ends[1]);
  return 2;
}

static void set_integer(lua_State *L, const char *key, lua_Integer number) {
  lua_pushinteger(L, number);
  lua_setfield(L, -2, key);
}

static int sys_stat(lua_State *L) {
  struct stat status;
  if (stat(abx__lua_check_text(L, 1), &status) < 0) return abx__lua_errno(L);
  lua_newtable(L);
  lua_pushstring(L, S_ISREG(status.st_mode)   ? "file"
                    : S_ISDIR(status.st_mode) ? "folder"
                                              : "other");
  lua_setfield(L, -2, "type");
  set_integer(L, "size", status.st_size);
  set_integer(L, "mode", status.st_mode & 07777);
  set_integer(L, "inode", (lua_Integer)status.st_ino);
  return 1;
}

static int sys_find_data(lua_State *L) {
  const luaL_Stream *file = luaL_checkudata(L, 1, LUA_FILEHANDLE);
  luaL_argcheck(L, file->closef, 1, "closed");
  int fd = fileno(file->f);
  off_t at = (off_t)luaL_checkinteger(L, 2), position = lseek(fd, 0, SEEK_CUR);
  off_t start = lseek(fd, at, SEEK_DATA), end = start < 0 ? -1 : lseek(fd, start, SEEK_HOLE);
  if (start < 0 && errno == ENXIO) start = lseek(fd, 0, SEEK_END);
  lseek(fd, position, SEEK_SET);
  lua_pushinteger(L, start > at ? start : at);
  lua_pushinteger(L, end > start ? end : LUA_MAXINTEGER);
  return 2;
}

static int sys_realpath(lua_State *L) {
  char path[PATH_MAX];
  if (!realpath(abx__lua_check_text(L, 1), path)) return abx__lua_errno(L);
  lua_pushstring(L, path);
  return 1;
}

static int sys_mkdtemp(lua_State *L) {
  char path[PATH_MAX];
  int len = snprintf(path, sizeof path, "%sXXXXXX", abx__lua_check_text(L, 1));
  luaL_argcheck(L, len > 0 && (size_t)len < sizeof path, 1, "too long");
  if (!mkdtemp(path)) return abx__lua_errno(L);
  lua_pushstring(L, path);
  return 1;
}

static int sys_chmod(lua_State *L) {
  if (chmod(abx__lua_check_text(L, 1), (mode_t)luaL_checkinteger(L, 2)) < 0)
    return abx__lua_errno(L);
  lua_pushboolean(L, true);
  return 1;
}

int luaopen_agentbox_sys(lua_State *L) {
  static const luaL_Reg functions[] = {{"poll", sys_poll},
                                       {"read", sys_read},
                                       {"write", sys_write},
                                       {"close", sys_close},
                                       {"socketpair", sys_socketpair},
                                       {"stat", sys_stat},
                                       {"find_data", sys_find_data},
                                       {"realpath", sys_realpath},
                                       {"mkdtemp", sys_mkdtemp},
                                       {"chmod", sys_chmod},
                                       {NULL, NULL}};
  static const struct {
    const char *name;
    int number;
  } constants[] = {{"EINTR", EINTR},     {"EAGAIN", EAGAIN},   {"EPIPE", EPIPE},
                   {"SIGHUP", SIGHUP},   {"SIGINT", SIGINT},   {"SIGQUIT", SIGQUIT},
                   {"SIGKILL", SIGKILL}, {"SIGUSR1", SIGUSR1}, {"SIGUSR2", SIGUSR2},
                   {"SIGPIPE", SIGPIPE}, {"SIGTERM", SIGTERM}, {"SIGWINCH", SIGWINCH},
                   {"SIGTSTP", SIGTSTP}, {"SIGSTOP", SIGSTOP}, {"SIGCONT", SIGCONT}};
  luaL_newlib(L, functions);
  luaL_setfuncs(L, abx__lua_terminal_functions, 0);
  luaL_setfuncs(L, abx__lua_process_functions, 0);
  for (size_t i = 0; i < sizeof constants / sizeof *constants; i++)
    set_integer(L, constants[i].name, constants[i].number);
  return 1;
}
