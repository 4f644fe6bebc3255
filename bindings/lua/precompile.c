/* usage: precompile NAME < SOURCE > BYTECODE
 *
 * Compiles a module as the executable is built, which spares each run a few milliseconds. */
#include <lauxlib.h>
#include <stdio.h>

static const char *read_source(lua_State *L, void *user, size_t *len) {
  static char piece[BUFSIZ];
  (void)L, (void)user;
  *len = fread(piece, 1, sizeof piece, stdin);
  return piece;
}

static int write_bytecode(lua_State *L, const void *piece, size_t len, void *user) {
  (void)L, (void)user;
  return fwrite(piece, 1, len, stdout) != len;
}

int main(int argc, char **argv) {
  lua_State *L = argc == 2 ? luaL_newstate() : NULL;
  if (!L) return 2;
  int failed = lua_load(L, read_source, NULL, lua_pushfstring(L, "@%s", argv[1]), "t") != LUA_OK;
  if (failed) fprintf(stderr, "%s\n", lua_tostring(L, -1));
  failed = failed || ferror(stdin) || lua_dump(L, write_bytecode, NULL, 0) || fflush(stdout);
  lua_close(L);
  return failed;
}
