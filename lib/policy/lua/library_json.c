/* Implements json.decode() for policies. A hook judges a body that a server will parse again, so
 * whatever two parsers might read differently is refused: a repeated key, a NUL, invalid UTF-8,
 * trailing text. */
#include "policy/lua/sandbox.h"

/* jansson's tree is outside the sandbox's budget, and up to 50 times as large as its text. */
enum { MAX_TEXT = 1 << 20 };

static void push(lua_State *L, json_t *value) {
  luaL_checkstack(L, 3, "the JSON is nested too deeply");
  if (!json_is_object(value) && !json_is_array(value)) {
    abx__lua_push_json(L, value);
    return;
  }
  abx__sandbox_check(L);
  lua_newtable(L);
  for (size_t i = 0; i < json_array_size(value); i++) {
    push(L, json_array_get(value, i));
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at)) {
    push(L, json_object_iter_value(at));
    lua_setfield(L, -2, json_object_iter_key(at));
  }
}

static int push_tree(lua_State *L) {
  push(L, lua_touserdata(L, 1));
  return 1;
}

static int decode(lua_State *L) {
  size_t len;
  const char *text = luaL_checklstring(L, 1, &len);
  if (len > MAX_TEXT) return luaL_error(L, "json.decode takes at most 1 MiB");
  abx__sandbox_check(L);
  json_error_t why;
  json_t *tree = json_loadb(text, len, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &why);
  if (!tree) return luaL_error(L, "malformed JSON, or a repeated key, at byte %d", why.position);
  lua_pushcfunction(L, push_tree);
  lua_pushlightuserdata(L, tree);
  int status = lua_pcall(L, 1, 1, 0);
  json_decref(tree);
  return status == LUA_OK ? 1 : lua_error(L);
}

const luaL_Reg abx__json_functions[] = {{"decode", decode}, {0}};
