/* Forks the process that will own a box, ahead of time. Loading this program's libraries again
 * would be a tenth of a warm start. So `agentbox run` forks its box's owner
 * (lua/agentbox/cli/owner.lua) before it does anything else. One that is given no order ends with
 * its parent. */
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "binding.h"

static const char title[] = "agentbox\0--owner";
static pid_t spare = -1;
static int channel = -1;

/* The owner may long outlive the command, whose words `ps` would go on showing. */
static char **become_owner(char **argv, size_t room, int theirs) {
  static char *words[3];
  int null = open("/dev/null", O_RDWR);
  for (int fd = 0; fd < ABX__LUA_CHANNEL_FD; fd++)
    if (dup2(null, fd) < 0) _exit(1);
  if (setsid() < 0 || dup2(theirs, ABX__LUA_CHANNEL_FD) < 0) _exit(1);
  closefrom(ABX__LUA_CHANNEL_FD + 1);
  words[0] = memcpy(memset(argv[0], 0, room), title, sizeof title);
  words[1] = words[0] + strlen(title) + 1;
  return words;
}

char **abx__lua_fork_spare_owner(char **argv) {
  size_t room = 0;
  for (char **word = argv; *word && *word == argv[0] + room; word++) room += strlen(*word) + 1;
  int ends[2];
  if (room < sizeof title || !argv[1] || strcmp(argv[1], "run") != 0 ||
      socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
    return argv;
  spare = fork();
  if (spare == 0) return become_owner(argv, room, ends[1]);
  close(ends[1]);
  if (spare < 0) close(ends[0]);
  channel = ends[0];
  return argv;
}

int abx__lua_take_spare_owner(lua_State *L) {
  if (spare <= 0) return 0;
  lua_pushinteger(L, spare);
  lua_pushinteger(L, channel);
  spare = -1;
  return 2;
}
