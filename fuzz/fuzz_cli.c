/* Fuzzes the command line's readers, which are in Lua: see cli.lua. */
#include "fuzz.h"

#include <lualib.h>

#include "../bindings/lua/binding.h"

/* libFuzzer takes these as coverage. */
__attribute__((used, section("__libfuzzer_extra_counters"))) static uint8_t steps[1 << 14];

static void count_line(lua_State *L, lua_Debug *place) {
  static unsigned previous;
  (void)L;
  unsigned line = (unsigned)place->currentline;
  steps[(previous * 331 + line) % sizeof steps]++;
  previous = line;
}

static void call(lua_State *L, int arguments, int results) {
  if (lua_pcall(L, arguments, results, 0) == LUA_OK) return;
  fprintf(stderr, "%s\n", luaL_tolstring(L, -1, NULL));
  abort();
}

/* Leaves cli.lua's function on the stack. */
static lua_State *start(void) {
  lua_State *L = luaL_newstate();
  setenv("HOME", scratch_folder(), 1);
  setenv("AGENTBOX_HOME", scratch_path("state"), 1);
  luaL_openlibs(L);
  luaL_requiref(L, "agentbox.core", luaopen_agentbox_core, 0);
  luaL_requiref(L, "agentbox.sys", luaopen_agentbox_sys, 0);
  require(luaL_loadfile(L, SOURCE_FOLDER "/fuzz/cli.lua") == LUA_OK);
  lua_pushstring(L, SOURCE_FOLDER);
  lua_pushstring(L, scratch_folder());
  call(L, 2, 1);
  lua_sethook(L, count_line, LUA_MASKLINE, 0);
  return L;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  static lua_State *L;
  if (!L) L = start();
  lua_pushvalue(L, -1);
  lua_pushlstring(L, len ? (const char *)data : "", len);
  call(L, 1, 0);
  return 0;
}
