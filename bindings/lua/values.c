/* Converts Lua values to and from abx_value.
 *
 * A table whose keys are 1..n is a list, and any other a map, with its integer keys in decimal.
 * An empty table is a list unless it is the outermost or core.map() has marked it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "binding.h"

#define GUARD "agentbox.guard"
#define MAP "agentbox.map"
#define NO_MEMORY "out of memory"
enum { MAX_DEPTH = 64 };

typedef struct guard {
  abx_value *value;
  char *text;
} guard;

static int guard_release(lua_State *L) {
  guard *held = lua_touserdata(L, 1);
  abx_value_free(held->value);
  abx_free(held->text);
  *held = (guard){0};
  return 0;
}

static guard *push_guard(lua_State *L) {
  guard *held = lua_newuserdatauv(L, sizeof *held, 0);
  *held = (guard){0};
  luaL_setmetatable(L, GUARD);
  return held;
}

/* Nothing between here and abx__lua_check_value() may raise: it holds memory that Lua cannot see.
 */
typedef struct conversion {
  lua_State *L;
  const void *map_metatable;
  char problem[160];
} conversion;

typedef struct entry {
  const char *key; /* NULL when it is `number` */
  char number[24];
  abx_value *item;
} entry;

static abx_value *convert(conversion *c, int depth, const char *key);

static abx_value *refuse(conversion *c, const char *key, const char *problem) {
  if (!c->problem[0]) snprintf(c->problem, sizeof c->problem, "'%.60s' %s", key, problem);
  return NULL;
}

static const char *entry_key(const entry *e) { return e->key ? e->key : e->number; }

static int compare_entries(const void *a, const void *b) {
  return strcmp(entry_key(a), entry_key(b));
}

static bool read_key(lua_State *L, int index, entry *e) {
  if (lua_isinteger(L, index)) {
    snprintf(e->number, sizeof e->number, "%lld", (long long)lua_tointeger(L, index));
    return true;
  }
  if (lua_type(L, index) != LUA_TSTRING) return false;
  size_t len;
  e->key = lua_tolstring(L, index, &len);
  return strlen(e->key) == len;
}

/* Keys are sorted, so that the same table always gives the same JSON. */
static abx_value *convert_map(conversion *c, size_t count, int depth, const char *key) {
  lua_State *L = c->L;
  int table = lua_gettop(L);
  entry *entries = calloc(count + 1, sizeof *entries);
  abx_value *map = entries ? abx_value_map() : NULL;
  bool ok = map != NULL;
  size_t used = 0;
  for (lua_pushnil(L); ok && used < count && lua_next(L, table); lua_pop(L, 1)) {
    entry *e = &entries[used++];
    e->item = read_key(L, -2, e) ? convert(c, depth + 1, e->key ? e->key : key)
                                 : refuse(c, key, "has a key that is not text");
    ok = e->item != NULL;
  }
  lua_settop(L, table);
  if (ok) qsort(entries, used, sizeof *entries, compare_entries);
  for (size_t i = 0; i < used; i++) {
    if (!ok) {
      abx_value_free(entries[i].item);
    } else if (abx_value_set(map, entry_key(&entries[i]), entries[i].item) < 0) {
      refuse(c, key, "has a key that is not UTF-8");
      ok = false;
    }
  }
  free(entries);
  if (ok) return map;
  abx_value_free(map);
  return NULL;
}

static abx_value *convert_list(conversion *c, size_t count, int depth, const char *key) {
  abx_value *list = abx_value_list();
  for (size_t i = 1; list && i <= count; i++) {
    lua_rawgeti(c->L, -1, (lua_Integer)i);
    abx_value *item = convert(c, depth + 1, key);
    lua_pop(c->L, 1);
    if (!item || abx_value_append(list, item) < 0) {
      abx_value_free(list);
      return NULL;
    }
  }
  return list;
}

static bool is_marked_map(conversion *c) {
  if (!lua_getmetatable(c->L, -1)) return false;
  bool marked = lua_topointer(c->L, -1) == c->map_metatable;
  lua_pop(c->L, 1);
  return marked;
}

static abx_value *convert_table(conversion *c, int depth, const char *key) {
  lua_State *L = c->L;
  if (depth > MAX_DEPTH) return refuse(c, key, "is nested too deeply, or contains itself");
  if (!lua_checkstack(L, 4)) return NULL;
  size_t count = 0, in_sequence = 0, length = lua_rawlen(L, -1);
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
    lua_Integer index = lua_isinteger(L, -2) ? lua_tointeger(L, -2) : 0;
    count++;
    in_sequence += index >= 1 && (size_t)index <= length;
  }
  bool list = count ? count == length && count == in_sequence : depth > 0 && !is_marked_map(c);
  return list ? convert_list(c, count, depth, key) : convert_map(c, count, depth, key);
}

/* Converts the top of the stack. `key` is the nearest name above it, for messages. */
static abx_value *convert(conversion *c, int depth, const char *key) {
  lua_State *L = c->L;
  size_t len;
  switch (lua_type(L, -1)) {
    case LUA_TBOOLEAN:
      return abx_value_bool(lua_toboolean(L, -1));
    case LUA_TNUMBER: {
      if (lua_isinteger(L, -1)) return abx_value_int(lua_tointeger(L, -1));
      abx_value *number = abx_value_float(lua_tonumber(L, -1));
      return number ? number : refuse(c, key, "must be a finite number");
    }
    case LUA_TSTRING: {
      const char *bytes = lua_tolstring(L, -1, &len);
      return abx_value_bytes(bytes, len);
    }
    case LUA_TTABLE:
      return convert_table(c, depth, key);
    case LUA_TLIGHTUSERDATA:
      return abx_value_from_json("null", 4);
    default:
      return refuse(c, key, "must be a string, a number, a boolean or a table");
  }
}

static const abx_value *check_value_at_depth(lua_State *L, int index, int depth) {
  if (lua_isnoneornil(L, index)) return NULL;
  index = lua_absindex(L, index);
  guard *held = push_guard(L);
  luaL_getmetatable(L, MAP);
  conversion c = {.L = L, .map_metatable = lua_topointer(L, -1)};
  lua_pushvalue(L, index);
  held->value = convert(&c, depth, "value");
  lua_pop(L, 2);
  if (held->value && !abx_value_error(held->value)) return held->value;
  lua_pushstring(L, c.problem[0] ? c.problem : NO_MEMORY);
  lua_error(L);
  return NULL;
}

const abx_value *abx__lua_check_value(lua_State *L, int index) {
  return check_value_at_depth(L, index, 0);
}

static void push_list(lua_State *L, const abx_value *list) {
  size_t count = abx_value_count(list);
  lua_newtable(L);
  for (size_t i = 0; i < count; i++) {
    const abx_value *item = abx_value_at(list, i);
    if (abx_value_kind(item) == ABX_VALUE_NULL)
      lua_pushlightuserdata(L, NULL);
    else
      abx__lua_push_value(L, item);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
}

static void push_map(lua_State *L, const abx_value *map) {
  lua_newtable(L);
  luaL_setmetatable(L, MAP);
  for (const char *key = NULL; (key = abx_value_next_key(map, key));) {
    abx__lua_push_value(L, abx_value_get(map, key));
    lua_setfield(L, -2, key);
  }
}

void abx__lua_push_value(lua_State *L, const abx_value *value) {
  luaL_checkstack(L, 3, "a value is nested too deeply");
  size_t len;
  switch (abx_value_kind(value)) {
    case ABX_VALUE_BOOL:
      lua_pushboolean(L, abx_value_as_int(value) != 0);
      break;
    case ABX_VALUE_INT:
      lua_pushinteger(L, abx_value_as_int(value));
      break;
    case ABX_VALUE_FLOAT:
      lua_pushnumber(L, abx_value_as_float(value));
      break;
    case ABX_VALUE_STRING: {
      const char *bytes = abx_value_as_string(value, &len);
      lua_pushlstring(L, bytes, len);
      break;
    }
    case ABX_VALUE_LIST:
      push_list(L, value);
      break;
    case ABX_VALUE_MAP:
      push_map(L, value);
      break;
    default:
      lua_pushnil(L);
  }
}

const char *abx__lua_check_text(lua_State *L, int index) {
  size_t len;
  const char *text = luaL_checklstring(L, index, &len);
  luaL_argcheck(L, strlen(text) == len, index, "contains a NUL byte");
  return text;
}

const char **abx__lua_check_words(lua_State *L, int index, size_t *count) {
  luaL_checktype(L, index, LUA_TTABLE);
  *count = lua_rawlen(L, index);
  const char **words = (const char **)lua_newuserdatauv(L, (*count + 1) * sizeof *words, 0);
  for (size_t i = 0; i < *count; i++) {
    size_t len = 0;
    bool string = lua_rawgeti(L, index, (lua_Integer)i + 1) == LUA_TSTRING;
    words[i] = string ? lua_tolstring(L, -1, &len) : NULL;
    if (!words[i] || strlen(words[i]) != len)
      luaL_error(L, "word %d of the command must be a string without NUL", (int)i + 1);
    lua_pop(L, 1);
  }
  words[*count] = NULL;
  return words;
}

static int push_text(lua_State *L, guard *held, char *text) {
  held->text = text;
  if (!text) return luaL_error(L, NO_MEMORY);
  lua_pushstring(L, text);
  abx_free(text);
  held->text = NULL;
  return 1;
}

static int core_escape(lua_State *L) {
  size_t len;
  const char *text = luaL_checklstring(L, 1, &len);
  guard *held = push_guard(L);
  return push_text(L, held, abx_escape(text, len));
}

static int core_to_json(lua_State *L) {
  luaL_argcheck(L, !lua_isnoneornil(L, 1), 1, "value expected");
  int lossless = lua_toboolean(L, 2);
  const abx_value *value = check_value_at_depth(L, 1, 1);
  return push_text(L, lua_touserdata(L, -1), abx_value_to_json(value, lossless));
}

static int core_from_json(lua_State *L) {
  size_t len;
  const char *text = luaL_checklstring(L, 1, &len);
  guard *held = push_guard(L);
  held->value = abx_value_from_json(text, len);
  const char *problem = abx_value_error(held->value);
  if (problem) {
    lua_pushnil(L);
    lua_pushstring(L, problem);
  } else {
    abx__lua_push_value(L, held->value);
  }
  abx_value_free(held->value);
  held->value = NULL;
  return problem ? 2 : 1;
}

static int push_parsed(lua_State *L, int32_t (*parse)(const char *, uint64_t *)) {
  size_t len;
  uint64_t number;
  const char *text = luaL_checklstring(L, 1, &len);
  if (strlen(text) == len && parse(text, &number) == 0)
    lua_pushinteger(L, (lua_Integer)number);
  else
    lua_pushnil(L);
  return 1;
}

static int core_parse_size(lua_State *L) { return push_parsed(L, abx_parse_size); }
static int core_parse_duration(lua_State *L) { return push_parsed(L, abx_parse_duration); }

static int core_methods(lua_State *L) {
  guard *held = push_guard(L);
  held->value = abx_methods();
  if (abx_value_error(held->value)) return luaL_error(L, NO_MEMORY);
  abx__lua_push_value(L, held->value);
  return 1;
}

static int core_fork_inherits(lua_State *L) {
  const abx_value *options = abx__lua_check_value(L, 1);
  guard *held = push_guard(L);
  int32_t rc = abx_fork_inherits(options, &held->text);
  if (rc >= 0) {
    lua_pushboolean(L, rc);
    return 1;
  }
  lua_pushnil(L);
  lua_pushstring(L, held->text ? held->text : abx_strerror(rc));
  lua_pushinteger(L, rc);
  return 3;
}

static int core_map(lua_State *L) {
  lua_settop(L, 1);
  if (lua_isnil(L, 1)) lua_newtable(L);
  luaL_checktype(L, -1, LUA_TTABLE);
  luaL_setmetatable(L, MAP);
  return 1;
}

void abx__lua_open_values(lua_State *L) {
  static const luaL_Reg functions[] = {{"escape", core_escape},
                                       {"to_json", core_to_json},
                                       {"from_json", core_from_json},
                                       {"parse_size", core_parse_size},
                                       {"parse_duration", core_parse_duration},
                                       {"map", core_map},
                                       {"methods", core_methods},
                                       {"fork_inherits", core_fork_inherits},
                                       {NULL, NULL}};
  luaL_newmetatable(L, GUARD);
  lua_pushcfunction(L, guard_release);
  lua_setfield(L, -2, "__gc");
  luaL_newmetatable(L, MAP);
  lua_pop(L, 2);
  luaL_setfuncs(L, functions, 0);
  lua_pushlightuserdata(L, NULL);
  lua_setfield(L, -2, "null");
}
