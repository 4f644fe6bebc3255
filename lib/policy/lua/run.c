/* Runs a layer's Lua, and turns the table that it returns into a tree. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/text.h"
#include "policy/load/layer.h"
#include "policy/lua/lookup.h"

enum { LOAD_BUDGET_MS = 1000, MAX_VALUES = 500000, MAX_TEXT = 32 << 20, MAX_CHUNK_NAME = 48 };

const char *const abx__hook_names[ABX__HOOK_COUNT] = {"on_dns", "on_connect", "on_request",
                                                      "on_response", "on_export"};

typedef struct run {
  abx__layer *layer;
  json_t *parameters;
  char chunk_name[MAX_CHUNK_NAME];
  lua_State *L;
  size_t values, text;
  abx__error *error;
  bool refused; /* `error` already says why the Lua failed */
} run;

static json_t *convert(run *r, const abx__place *place, int depth);

/* May raise. The source's two results are on top of the stack; the function is left there. */
static void check_parameters(lua_State *L, run *r) {
  bool declares = lua_istable(L, -2) && lua_isfunction(L, -1);
  if (declares)
    lua_insert(L, -2);
  else
    lua_pop(L, 1);
  if (!declares && !lua_isfunction(L, -1)) return;
  json_t *declared = declares ? convert(r, NULL, 0) : NULL;
  r->refused =
      (declares && !declared) || abx__layer_check_parameters(r->layer, declared, r->error) < 0;
  json_decref(declared);
  if (r->refused) luaL_error(L, "refused");
  if (declares) lua_pop(L, 1);
}

/* May raise. Takes a function out of the table on top of the stack; 0 if it has none. */
static int take_function(lua_State *L, const char *key) {
  lua_pushstring(L, key);
  if (lua_rawget(L, -2) != LUA_TFUNCTION) {
    lua_pop(L, 1);
    return 0;
  }
  int reference = luaL_ref(L, LUA_REGISTRYINDEX);
  lua_pushstring(L, key);
  lua_pushnil(L);
  lua_rawset(L, -3);
  return reference;
}

/* May raise. Returns what the layer gave, with its hooks taken out. */
static int evaluate(lua_State *L) {
  run *r = lua_touserdata(L, 1);
  abx__layer *layer = r->layer;
  if (luaL_loadbufferx(L, (char *)layer->source.data, layer->source.len, r->chunk_name, "t"))
    return lua_error(L);
  abx__sandbox_push_globals(L);
  if (layer->lookup) abx__lookup_open(L, &layer->lookup);
  lua_setupvalue(L, -2, 1);
  lua_call(L, 0, 2);
  check_parameters(L, r);
  if (lua_isfunction(L, -1)) {
    if (r->parameters)
      abx__lua_push_json(L, r->parameters);
    else
      lua_newtable(L);
    lua_call(L, 1, 1);
  } else if (r->parameters) {
    return luaL_error(L, "it was given parameters, but takes none");
  }
  if (!lua_istable(L, -1))
    return luaL_error(
        L, "a policy must return a table, like `return { allow = {} }`, not %s",
        lua_isnil(L, -1) ? "nothing" : lua_pushfstring(L, "a %s", luaL_typename(L, -1)));
  for (size_t i = 0; i < ABX__HOOK_COUNT; i++)
    layer->hooks[i] = take_function(L, abx__hook_names[i]);
  if (layer->built_in) layer->finish = take_function(L, "finish");
  return 1;
}

/* May raise. */
static int finish(lua_State *L) {
  run *r = lua_touserdata(L, 1);
  lua_rawgeti(L, LUA_REGISTRYINDEX, r->layer->finish);
  abx__lua_push_json(L, r->parameters);
  lua_call(L, 1, 1);
  return 1;
}

/* From here on, only calls that cannot raise are made on the Lua state. */

static json_t *refuse(run *r, const abx__place *place, const char *message) {
  abx__layer_fail(r->layer, place, NULL, r->error, "%s", message);
  return NULL;
}

static int by_text(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Lua's order differs from run to run. Takes `map`. */
static json_t *sorted(json_t *map) {
  const char **keys = calloc(json_object_size(map) + 1, sizeof *keys), *key;
  json_t *result = keys ? json_object() : NULL, *member;
  size_t count = 0;
  if (result) {
    json_object_foreach(map, key, member) keys[count++] = key;
    qsort((void *)keys, count, sizeof *keys, by_text);
  }
  for (size_t i = 0; i < count; i++) {
    if (json_object_set(result, keys[i], json_object_get(map, keys[i])) == 0) continue;
    json_decref(result);
    result = NULL;
  }
  free((void *)keys);
  json_decref(map);
  return result;
}

static json_t *convert_list(run *r, const abx__place *place, int depth, size_t count) {
  json_t *list = json_array();
  for (size_t i = 1; list && i <= count; i++) {
    abx__place item = {place, NULL, i};
    bool missing = lua_rawgeti(r->L, -1, (lua_Integer)i) == LUA_TNIL;
    json_t *value = missing
                        ? refuse(r, &item, "is nil; is a variable misspelt, or a quote missing?")
                        : convert(r, &item, depth + 1);
    lua_pop(r->L, 1);
    if (json_array_append_new(list, value) == 0) continue;
    json_decref(list);
    return NULL;
  }
  return list;
}

static json_t *convert_member(run *r, const abx__place *place, int depth, char number[24],
                              const char **key) {
  abx__place member = {place};
  size_t len = 0;
  if (lua_isinteger(r->L, -2)) {
    member.index = (size_t)lua_tointeger(r->L, -2);
    snprintf(number, 24, "%zu", member.index);
    *key = number;
  } else if (lua_type(r->L, -2) == LUA_TSTRING) {
    *key = member.key = lua_tolstring(r->L, -2, &len);
    r->text += len;
  }
  if (!*key || (member.key && (strlen(*key) != len || !abx__utf8_valid(*key, len))))
    return refuse(r, place, "a key must be a string of UTF-8 text");
  return convert(r, &member, depth + 1);
}

static json_t *convert_map(run *r, const abx__place *place, int depth) {
  json_t *map = json_object();
  for (lua_pushnil(r->L); lua_next(r->L, -2); lua_pop(r->L, 1)) {
    char number[24];
    const char *key = NULL;
    json_t *value = convert_member(r, place, depth, number, &key);
    if (value && json_object_set_new(map, key, value) == 0) continue;
    lua_pop(r->L, 2);
    json_decref(map);
    return NULL;
  }
  return map ? sorted(map) : NULL;
}

static json_t *convert_table(run *r, const abx__place *place, int depth) {
  if (depth == ABX__MAX_NESTING || !lua_checkstack(r->L, 4))
    return refuse(r, place, "the table is nested too deeply, or contains itself");
  if (lua_getmetatable(r->L, -1)) {
    lua_pop(r->L, 1);
    return refuse(r, place, "must be a plain table, without a metatable");
  }
  size_t count = 0;
  bool is_list = true;
  for (lua_pushnil(r->L); lua_next(r->L, -2); lua_pop(r->L, 1), count++)
    is_list &= lua_isinteger(r->L, -2);
  return is_list ? convert_list(r, place, depth, count) : convert_map(r, place, depth);
}

/* The value on top of the stack. NULL with the error set, or left alone if memory ran out. */
static json_t *convert(run *r, const abx__place *place, int depth) {
  lua_State *L = r->L;
  size_t len = 0;
  const char *text = lua_type(L, -1) == LUA_TSTRING ? lua_tolstring(L, -1, &len) : NULL;
  if (++r->values > MAX_VALUES || (r->text += len) > MAX_TEXT)
    return refuse(r, place, "the policy's table is too large");
  if (text) return abx__json_bytes(text, len);
  if (lua_istable(L, -1)) return convert_table(r, place, depth);
  if (lua_isboolean(L, -1)) return json_boolean(lua_toboolean(L, -1));
  if (lua_isinteger(L, -1)) return json_integer(lua_tointeger(L, -1));
  if (!lua_isnumber(L, -1)) return json_null();
  double number = lua_tonumber(L, -1);
  return isfinite(number) ? json_real(number) : refuse(r, place, "must be a finite number");
}

static const char *hint_for(const abx__layer *layer, const char *message) {
  const char *source = (char *)layer->source.data;
  if (strstr(message, "near '<\\"))
    return "; is there a curly quote, a no-break space or another character that is not ASCII?";
  if (source[strspn(source, " \t\r\n")] == '{') return "; start the table with `return`";
  if (abx__ends_with(message, "unexpected symbol")) return "; is there a NUL byte?";
  if (strstr(message, "symbol near '['")) return "; a list goes in { }";
  if (strstr(message, "near '//'") || strstr(message, "symbol near '#'"))
    return "; a comment starts with --";
  if (strstr(message, "'}' expected") && !strstr(message, "<eof>"))
    return "; is a comma missing before it?";
  if (strstr(message, "global 'os'") || strstr(message, "global 'io'") ||
      strstr(message, "global 'require'") || strstr(message, "global 'load"))
    return "; a policy has no io, os, require or load";
  return "";
}

static int report(run *r, const char *message) {
  const char *name = r->chunk_name + 1, *separator = ": ";
  if (abx__starts_with(message, name) && message[strlen(name)] == ':') {
    message += strlen(name);
    separator = "";
  }
  return abx__fail(r->error, ABX_EPOLICY, "%s%s%s%s", ABX__SHOWN(r->layer->origin), separator,
                   ABX__SHOWN(message), hint_for(r->layer, message));
}

static int call(abx__layer *layer, abx__sandbox *sandbox, lua_CFunction function,
                json_t *parameters, json_t **out, abx__error *error) {
  run r = {.layer = layer, .parameters = parameters, .L = sandbox->main, .error = error};
  /* A hook's error may reach the guest in a 403, so it names the file without its folder. */
  const char *slash = strrchr(layer->origin, '/');
  snprintf(r.chunk_name, sizeof r.chunk_name, "=%s", slash ? slash + 1 : layer->origin);
  abx__sandbox_arm(sandbox, LOAD_BUDGET_MS);
  abx__fail_memory(error);
  *out = NULL;
  if (abx__sandbox_call(sandbox, function, &r))
    *out = convert(&r, NULL, 0);
  else if (!r.refused)
    report(&r, abx__sandbox_error_text(r.L));
  lua_settop(r.L, 0);
  return *out ? 0 : error->code;
}

int abx__layer_run(abx__layer *layer, abx__sandbox *sandbox, json_t *parameters, json_t **out,
                   abx__error *error) {
  return call(layer, sandbox, evaluate, parameters, out, error);
}

int abx__layer_finish(abx__layer *layer, abx__sandbox *sandbox, json_t *settings, json_t **out,
                      abx__error *error) {
  return call(layer, sandbox, finish, settings, out, error);
}
