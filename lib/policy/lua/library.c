/* Provides the Lua functions that a policy's code may call. Every function here may raise, so none
 * holds a C resource. */
#include <lualib.h>

#include "core/ascii.h"
#include "policy/load/globs.h"
#include "policy/lua/sandbox.h"
#include "policy/rules/match.h"

enum { MAX_MATCHED_TEXT = 64 << 10 };

static const char *const plain_globals[] = {
    "assert", "error",  "ipairs", "next",     "pairs",    "pcall", "rawequal", "rawget",
    "rawlen", "rawset", "select", "tonumber", "tostring", "type",  "_VERSION",
};

static int call_original(lua_State *L) {
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_insert(L, 1);
  lua_call(L, lua_gettop(L) - 1, LUA_MULTRET);
  return lua_gettop(L);
}

static int print(lua_State *L) {
  int count = lua_gettop(L);
  luaL_where(L, 1);
  luaL_Buffer line;
  luaL_buffinit(L, &line);
  for (int i = 1; i <= count; i++) {
    if (i > 1) luaL_addchar(&line, '\t');
    luaL_tolstring(L, i, NULL);
    luaL_addvalue(&line);
  }
  luaL_pushresult(&line);
  size_t len;
  const char *text = lua_tolstring(L, -1, &len);
  abx__sandbox *sandbox = abx__sandbox_of(L);
  if (sandbox->print) sandbox->print(sandbox->user, lua_tostring(L, count + 1), text, len);
  return 0;
}

/* A finaliser would run with the debug hook off, and so outside the budget. */
static int set_metatable(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  luaL_argexpected(L, lua_istable(L, 2) || lua_isnil(L, 2), 2, "nil or table");
  if (luaL_getmetafield(L, 1, "__metatable") != LUA_TNIL)
    return luaL_error(L, "cannot change a protected metatable");
  lua_pushliteral(L, "__gc");
  if (lua_istable(L, 2) && lua_rawget(L, 2) != LUA_TNIL)
    return luaL_error(L, "a policy cannot use __gc");
  lua_settop(L, 2);
  lua_setmetatable(L, 1);
  return 1;
}

/* A string's metatable is withheld, since all layers share it. */
static int get_metatable(lua_State *L) {
  luaL_checkany(L, 1);
  if (!lua_istable(L, 1) || !lua_getmetatable(L, 1)) return lua_pushnil(L), 1;
  luaL_getmetafield(L, 1, "__metatable");
  return 1;
}

static int finish_xpcall(lua_State *L, int status, lua_KContext context) {
  (void)context;
  bool ok = status == LUA_OK || status == LUA_YIELD;
  if (!ok) {
    lua_pushvalue(L, 1);
    lua_insert(L, -2);
    lua_pcall(L, 1, 1, 0);
  }
  lua_pushboolean(L, ok);
  lua_replace(L, 1);
  return lua_gettop(L);
}

/* Runs the handler after unwinding: Lua's own would run it with the debug hook off. */
static int xpcall(lua_State *L) {
  luaL_checktype(L, 2, LUA_TFUNCTION);
  lua_pushvalue(L, 1);
  lua_copy(L, 2, 1);
  lua_replace(L, 2);
  return finish_xpcall(L, lua_pcallk(L, lua_gettop(L) - 2, LUA_MULTRET, 0, 0, finish_xpcall), 0);
}

static int string_rep(lua_State *L) {
  size_t len, separator_len;
  luaL_checklstring(L, 1, &len);
  luaL_checkinteger(L, 2);
  luaL_optlstring(L, 3, "", &separator_len);
  if (len || separator_len) return call_original(L);
  lua_pushliteral(L, "");
  return 1;
}

/* Copies `count` items from the table at 1 to the one at `target`, which may overlap. */
static void move_items(lua_State *L, lua_Integer from, lua_Integer count, int target,
                       lua_Integer to) {
  for (lua_Integer done = 0; done < count; done++) {
    lua_Integer i = to > from && lua_rawequal(L, 1, target) ? count - 1 - done : done;
    if (done % 256 == 255) abx__sandbox_check(L);
    lua_geti(L, 1, from + i);
    lua_seti(L, target, to + i);
  }
}

/* A table with a few far keys, or __len, can claim any length. */
static lua_Integer list_length(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_Integer length = luaL_len(L, 1);
  luaL_argcheck(L, length >= 0 && length < LUA_MAXINTEGER, 1, "invalid length");
  return length;
}

static int table_move(lua_State *L) {
  lua_Integer first = luaL_checkinteger(L, 2), last = luaL_checkinteger(L, 3);
  lua_Integer to = luaL_checkinteger(L, 4), span, end;
  int target = lua_isnoneornil(L, 5) ? 1 : 5;
  luaL_checktype(L, 1, LUA_TTABLE);
  luaL_checktype(L, target, LUA_TTABLE);
  if (last >= first) {
    if (__builtin_sub_overflow(last, first, &span) || span == LUA_MAXINTEGER ||
        __builtin_add_overflow(to, span, &end))
      return luaL_error(L, "too many elements to move");
    move_items(L, first, span + 1, target, to);
  }
  lua_pushvalue(L, target);
  return 1;
}

static int table_insert(lua_State *L) {
  lua_Integer end = list_length(L) + 1, at = end;
  if (lua_gettop(L) == 3) {
    at = luaL_checkinteger(L, 2);
    luaL_argcheck(L, at >= 1 && at <= end, 2, "position out of bounds");
    if (at < end) move_items(L, at, end - at, 1, at + 1);
  } else if (lua_gettop(L) != 2) {
    return luaL_error(L, "wrong number of arguments to 'insert'");
  }
  lua_seti(L, 1, at);
  return 0;
}

static int table_remove(lua_State *L) {
  lua_Integer length = list_length(L), at = luaL_optinteger(L, 2, length);
  luaL_argcheck(L, at == length || (at >= 1 && at <= length + 1), 2, "position out of bounds");
  lua_geti(L, 1, at);
  if (at < length) move_items(L, at + 1, length - at, 1, at);
  lua_pushnil(L);
  lua_seti(L, 1, at < length ? length : at);
  return 1;
}

static int less_than(lua_State *L) {
  lua_pushboolean(L, lua_compare(L, 1, 2, LUA_OPLT));
  return 1;
}

/* With a comparison function each step is a call, which the debug hook sees. */
static int table_sort(lua_State *L) {
  if (lua_isnoneornil(L, 2)) {
    lua_settop(L, 1);
    lua_pushcfunction(L, less_than);
  }
  return call_original(L);
}

static int match_host(lua_State *L) {
  const char *pattern = luaL_checkstring(L, 1), *host = luaL_optstring(L, 2, "");
  lua_Integer port = luaL_optinteger(L, 3, 0);
  lua_pushboolean(L, abx__host_matches(pattern, host, (uint16_t)port));
  return 1;
}

static int match_path(lua_State *L) {
  size_t pattern_len, len;
  const char *pattern = luaL_checklstring(L, 1, &pattern_len),
             *text = luaL_checklstring(L, 2, &len);
  luaL_argcheck(L, pattern_len <= ABX__MAX_GLOB, 1, "the glob is too long");
  luaL_argcheck(L, len <= MAX_MATCHED_TEXT, 2, "the path is too long");
  const char *problem = abx__granting_glob_problem(pattern);
  luaL_argcheck(L, !problem, 1, problem);
  lua_pushboolean(L, abx__glob_match(pattern, text, len, ABX__GLOB_POLICY));
  return 1;
}

/* An unset global is nil, as ever, except where that would quietly drop a restriction: in
 * `return deny` or `offline = True`. */
static int unset_global(lua_State *L) {
  static const char *const verdicts[] = {"allow", "deny", "ask"};
  static const char *const truths[] = {"true", "false", "ture", "flase", "yes", "no", "on", "off"};
  const char *name = lua_type(L, 2) == LUA_TSTRING ? lua_tostring(L, 2) : "";
  for (size_t i = 0; i < ABX__COUNT(verdicts); i++)
    if (abx__ascii_same(name, verdicts[i]))
      return luaL_error(L, "%s is not a variable; write \"%s\" in quotes", name, verdicts[i]);
  for (size_t i = 0; i < ABX__COUNT(truths); i++)
    if (abx__ascii_same(name, truths[i]))
      return luaL_error(L, "%s is not a variable; write true or false", name);
  return 0;
}

/* Adds a library to the table on top, with `changes` as closures over what they replace. */
static void add_library(lua_State *L, const char *name, lua_CFunction open,
                        const luaL_Reg *changes) {
  luaL_requiref(L, name, open, 0);
  for (; changes && changes->name; changes++) {
    if (changes->func) {
      lua_getfield(L, -1, changes->name);
      lua_pushcclosure(L, changes->func, 1);
    } else {
      lua_pushnil(L);
    }
    lua_setfield(L, -2, changes->name);
  }
  lua_setfield(L, -2, name);
}

int abx__sandbox_open_library(lua_State *L) {
  static const luaL_Reg globals[] = {{"print", print},
                                     {"setmetatable", set_metatable},
                                     {"getmetatable", get_metatable},
                                     {"xpcall", xpcall},
                                     {0}};
  static const luaL_Reg strings[] = {{"rep", string_rep}, {"dump", NULL}, {0}};
  static const luaL_Reg tables[] = {{"move", table_move},
                                    {"insert", table_insert},
                                    {"remove", table_remove},
                                    {"sort", table_sort},
                                    {0}};
  static const luaL_Reg matchers[] = {{"host", match_host}, {"path", match_path}, {0}};
  luaL_requiref(L, LUA_GNAME, luaopen_base, 0);
  lua_newtable(L);
  for (size_t i = 0; i < ABX__COUNT(plain_globals); i++) {
    lua_getfield(L, -2, plain_globals[i]);
    lua_setfield(L, -2, plain_globals[i]);
  }
  luaL_setfuncs(L, globals, 0);
  add_library(L, LUA_STRLIBNAME, luaopen_string, strings);
  add_library(L, LUA_STRLIBNAME, luaopen_string, abx__pattern_functions);
  add_library(L, LUA_TABLIBNAME, luaopen_table, tables);
  add_library(L, LUA_MATHLIBNAME, luaopen_math, NULL);
  add_library(L, LUA_UTF8LIBNAME, luaopen_utf8, NULL);
  lua_newtable(L);
  luaL_setfuncs(L, abx__json_functions, 0);
  lua_setfield(L, -2, "json");
  luaL_newlib(L, matchers);
  lua_setfield(L, -2, "match");
  lua_rawseti(L, LUA_REGISTRYINDEX, LUA_RIDX_GLOBALS);
  return 0;
}

/* Replaces the table on top with a copy, and the tables in it likewise. */
static void copy_table(lua_State *L) {
  lua_newtable(L);
  for (lua_pushnil(L); lua_next(L, -3);) {
    if (lua_istable(L, -1)) copy_table(L);
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
    lua_rawset(L, -4);
  }
  lua_remove(L, -2);
}

void abx__sandbox_push_globals(lua_State *L) {
  luaL_checkstack(L, 12, NULL);
  lua_pushglobaltable(L);
  copy_table(L);
  lua_pushvalue(L, -1);
  lua_setfield(L, -2, LUA_GNAME);
  lua_newtable(L);
  lua_pushcfunction(L, unset_global);
  lua_setfield(L, -2, "__index");
  lua_setmetatable(L, -2);
}
