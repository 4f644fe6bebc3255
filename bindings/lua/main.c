/* Starts the agentbox executable, which has Lua, the binding and the modules of lua/agentbox built
 * in. */
#include <fcntl.h>
#include <lualib.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "binding.h"

enum { EXIT_AGENTBOX_FAILED = 125, MAX_DESCRIPTORS = 1 << 20 };

extern const struct abx__embedded {
  const char *name;
  const unsigned char *start, *end;
} abx__lua_modules[];

static int search_embedded(lua_State *L) {
  const char *stem = luaL_gsub(L, luaL_checkstring(L, 1), ".", "/");
  const char *file = lua_pushfstring(L, "%s.lua", stem);
  const char *folder = lua_pushfstring(L, "%s/init.lua", stem);
  for (const struct abx__embedded *module = abx__lua_modules; module->name; module++) {
    if (strcmp(module->name, file) != 0 && strcmp(module->name, folder) != 0) continue;
    const char *chunk = lua_pushfstring(L, "@%s", module->name);
    size_t size = (size_t)(module->end - module->start);
    if (luaL_loadbufferx(L, (const char *)module->start, size, chunk, "bt") != LUA_OK)
      return lua_error(L);
    return 1;
  }
  return 0;
}

/* The working folder may hold what an agent wrote, so only absolute entries stay. */
static void drop_relative_entries(lua_State *L, int package, const char *field) {
  lua_getfield(L, package, field);
  const char *entry = lua_tostring(L, -1);
  luaL_Buffer kept;
  luaL_buffinit(L, &kept);
  while (*entry) {
    size_t len = strcspn(entry, ";");
    if (*entry == '/') {
      if (luaL_bufflen(&kept)) luaL_addchar(&kept, ';');
      luaL_addlstring(&kept, entry, len);
    }
    entry += len + (entry[len] == ';');
  }
  luaL_pushresult(&kept);
  lua_setfield(L, package, field);
  lua_pop(L, 1);
}

static void set_up_require(lua_State *L) {
  lua_getglobal(L, "package");
  int package = lua_gettop(L);
  drop_relative_entries(L, package, "path");
  drop_relative_entries(L, package, "cpath");

  lua_getfield(L, package, "preload");
  lua_pushcfunction(L, luaopen_agentbox_core);
  lua_setfield(L, -2, "agentbox.core");
  lua_pushcfunction(L, luaopen_agentbox_sys);
  lua_setfield(L, -2, "agentbox.sys");

  lua_getfield(L, package, "searchers");
  for (lua_Integer i = luaL_len(L, -1); i >= 2; i--) {
    lua_rawgeti(L, -1, i);
    lua_rawseti(L, -2, i + 1);
  }
  lua_pushcfunction(L, search_embedded);
  lua_rawseti(L, -2, 2);
  lua_settop(L, package - 1);
}

static int run_command_line(lua_State *L) {
  char **argv = (char **)lua_touserdata(L, 1);
  luaL_openlibs(L);
  set_up_require(L);
  lua_getglobal(L, "require");
  lua_pushliteral(L, "agentbox.cli");
  lua_call(L, 1, 1);
  lua_getfield(L, -1, "main");
  lua_newtable(L);
  for (int i = 0; argv[i]; i++) {
    lua_pushstring(L, argv[i]);
    lua_rawseti(L, -2, i);
  }
  lua_call(L, 1, 1);
  return 1;
}

static void do_nothing(int number) { (void)number; }

static void prepare_process(void) {
  mallopt(M_ARENA_MAX, 1); /* what the jobs of a start have freed can then be given back */
  /* Otherwise the first file that we open would receive what is meant for a closed standard stream.
   */
  for (int fd = 0; fd <= STDERR_FILENO; fd++)
    if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd) exit(EXIT_AGENTBOX_FAILED);

  /* Each connection of a guest takes several descriptors. */
  struct rlimit limit;
  if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < MAX_DESCRIPTORS) {
    limit.rlim_cur = limit.rlim_max < MAX_DESCRIPTORS ? limit.rlim_max : MAX_DESCRIPTORS;
    setrlimit(RLIMIT_NOFILE, &limit);
  }

  /* Writes report these as errors. Unlike SIG_IGN, a handler is not inherited by programs. */
  struct sigaction action = {.sa_handler = do_nothing, .sa_flags = SA_RESTART};
  sigaction(SIGPIPE, &action, NULL);
  sigaction(SIGXFSZ, &action, NULL);
  /* If SIGCHLD were inherited as ignored, our children's exit statuses would be discarded. */
  signal(SIGCHLD, SIG_DFL);
  /* An owner is started as /proc/self/exe, which ps would show as "exe". */
  prctl(PR_SET_NAME, "agentbox");
  atexit(abx__lua_restore_terminal);
}

int main(int argc, char **argv) {
  (void)argc;
  prepare_process();
  argv = abx__lua_fork_spare_owner(argv);
  lua_State *L = luaL_newstate();
  if (!L) {
    fputs("agentbox: out of memory\n", stderr);
    return EXIT_AGENTBOX_FAILED;
  }
  lua_pushcfunction(L, run_command_line);
  lua_pushlightuserdata(L, (void *)argv);
  int status = EXIT_AGENTBOX_FAILED;
  if (lua_pcall(L, 1, 1, 0) == LUA_OK) {
    status = (int)lua_tointeger(L, -1);
  } else {
    abx__lua_restore_terminal();
    fprintf(stderr, "agentbox: %s\n", lua_isstring(L, -1) ? lua_tostring(L, -1) : "failed");
  }
  lua_close(L);
  return status;
}
