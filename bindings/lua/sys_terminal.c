/* Implements the functions of agentbox.sys for the terminal. */
#include <locale.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>
#include <wchar.h>

#include "binding.h"

static struct termios saved_modes;
static volatile sig_atomic_t raw_fd = -1;

void abx__lua_restore_terminal(void) {
  if (raw_fd >= 0) tcsetattr(raw_fd, TCSANOW, &saved_modes);
  raw_fd = -1;
}

static int sys_isatty(lua_State *L) {
  lua_pushboolean(L, isatty(abx__lua_check_int(L, 1)));
  return 1;
}

static int sys_foreground(lua_State *L) {
  pid_t group = tcgetpgrp(abx__lua_check_int(L, 1));
  lua_pushboolean(L, group <= 0 || group == getpgrp());
  return 1;
}

static int sys_raw(lua_State *L) {
  int fd = abx__lua_check_int(L, 1);
  if (raw_fd < 0 && tcgetattr(fd, &saved_modes) < 0) return abx__lua_errno(L);
  struct termios modes = saved_modes;
  cfmakeraw(&modes);
  raw_fd = fd;
  return luaL_fileresult(L, tcsetattr(fd, TCSANOW, &modes) == 0, NULL);
}

static int sys_restore(lua_State *L) {
  (void)L;
  abx__lua_restore_terminal();
  return 0;
}

static int sys_discard_input(lua_State *L) {
  tcflush(abx__lua_check_int(L, 1), TCIFLUSH);
  return 0;
}

static int sys_size(lua_State *L) {
  struct winsize size;
  if (ioctl(abx__lua_check_int(L, 1), TIOCGWINSZ, &size) < 0 || !size.ws_row || !size.ws_col)
    return 0;
  lua_pushinteger(L, size.ws_row);
  lua_pushinteger(L, size.ws_col);
  return 2;
}

/* The process stays in the C locale, which Lua's comparisons and character classes follow. */
static int sys_char_width(lua_State *L) {
  static locale_t utf8;
  wchar_t character = abx__lua_check_int(L, 1);
  if (!utf8) utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
  locale_t before = uselocale(utf8);
  int width = wcwidth(character);
  uselocale(before);
  lua_pushinteger(L, width < 0 ? 1 : width);
  return 1;
}

const luaL_Reg abx__lua_terminal_functions[] = {{"isatty", sys_isatty},
                                                {"foreground", sys_foreground},
                                                {"raw", sys_raw},
                                                {"restore", sys_restore},
                                                {"discard_input", sys_discard_input},
                                                {"size", sys_size},
                                                {"char_width", sys_char_width},
                                                {NULL, NULL}};
