/* Calls a layer's Lua hook, in a thread of its own so that it can wait for a body. Each hook gets
 * fresh tables, so none can change what another sees. Functions that take a lua_State may raise. */
#include <stdio.h>

#include "core/ascii.h"
#include "core/text.h"
#include "policy/state.h"

enum { HOOK_BUDGET_MS = 250, DEFAULT_BODY = 1 << 20 };

static abx__trial **trial_slot(lua_State *L) { return lua_getextraspace(L); }

/* For a method of the question that is being judged. */
static abx__trial *trial_for(lua_State *L, const char *method, abx__hook hook) {
  abx__trial *trial = *trial_slot(L);
  if (!lua_istable(L, 1)) luaL_error(L, "call %s with a colon, as in x:%s(...)", method, method);
  if (trial->judgement->question.hook != hook)
    luaL_error(L, "this %s works only in %s", method, abx__hook_names[hook]);
  return trial;
}

static int give_body(lua_State *L, int status, lua_KContext max) {
  (void)status;
  const abx__trial *trial = *trial_slot(L);
  lua_pushlstring(L, (char *)trial->body.data, ABX__MIN(trial->body.len, (size_t)max));
  lua_pushboolean(L, trial->body_whole && trial->body.len <= (size_t)max);
  return 2;
}

static int read_body(lua_State *L, abx__trial *trial) {
  lua_Integer max = luaL_optinteger(L, 2, DEFAULT_BODY);
  luaL_argcheck(L, max >= 0, 2, "must not be negative");
  max = ABX__MIN(max, ABX__MAX_HOOK_BODY);
  if (abx__trial_has_body(trial, (size_t)max)) return give_body(L, LUA_OK, (lua_KContext)max);
  return lua_yieldk(L, 0, (lua_KContext)max, give_body);
}

static int request_body(lua_State *L) {
  return read_body(L, trial_for(L, "body", ABX__ON_REQUEST));
}
static int file_content(lua_State *L) {
  return read_body(L, trial_for(L, "content", ABX__ON_EXPORT));
}

/* The name and the value are the two on top of the stack. */
static void set_header(lua_State *L, abx__headers *headers) {
  size_t name_len, len = 0;
  if (lua_type(L, -2) != LUA_TSTRING || (lua_toboolean(L, -1) && !lua_isstring(L, -1)))
    luaL_error(L, "a header's name and value are strings");
  const char *name = lua_tolstring(L, -2, &name_len);
  const char *value = lua_toboolean(L, -1) ? lua_tolstring(L, -1, &len) : NULL;
  abx__error why;
  if (abx__question_set_header(headers, name, name_len, value, len, &why) < 0)
    luaL_error(L, "%s", why.text);
}

static void push_lower_case(lua_State *L, const char *text, size_t len) {
  luaL_Buffer lower;
  char *room = luaL_buffinitsize(L, &lower, len);
  for (size_t i = 0; i < len; i++) room[i] = abx__ascii_lower(text[i]);
  luaL_pushresultsize(&lower, len);
}

static int set_own_header(lua_State *L, abx__headers *headers) {
  lua_settop(L, 3);
  set_header(L, headers);
  lua_pushliteral(L, "headers");
  if (lua_rawget(L, 1) != LUA_TTABLE) return 0;
  push_lower_case(L, lua_tostring(L, 2), lua_rawlen(L, 2));
  if (lua_toboolean(L, 3))
    lua_pushvalue(L, 3);
  else
    lua_pushnil(L);
  lua_rawset(L, -3);
  return 0;
}

static int request_set_header(lua_State *L) {
  return set_own_header(L,
                        trial_for(L, "set_header", ABX__ON_REQUEST)->judgement->question.headers);
}

static int response_set_header(lua_State *L) {
  abx__trial *trial = trial_for(L, "set_header", ABX__ON_RESPONSE);
  return set_own_header(L, trial->judgement->question.response_headers);
}

static void refuse_name(lua_State *L, const char *what, const char *name, const char *const *names,
                        size_t count) {
  const char *nearest = abx__nearest(name, names, count);
  if (nearest) luaL_error(L, "unknown %s \"%s\"; did you mean \"%s\"?", what, name, nearest);
  luaL_error(L, "unknown %s \"%s\"", what, name);
}

static void spread_reply(lua_State *L) {
  static const char *const keys[] = {"status", "headers", "body"};
  lua_settop(L, 2);
  for (lua_pushnil(L); lua_next(L, 2); lua_pop(L, 1)) {
    const char *key = lua_type(L, -2) == LUA_TSTRING ? lua_tostring(L, -2) : "1";
    size_t i = 0;
    while (i < ABX__COUNT(keys) && strcmp(key, keys[i]) != 0) i++;
    if (i == ABX__COUNT(keys)) refuse_name(L, "key", key, keys, i);
  }
  for (size_t i = 0; i < ABX__COUNT(keys); i++) lua_getfield(L, 2, keys[i]);
  lua_remove(L, 2);
}

/* r:respond{status, headers, body}, or r:respond(status, headers, body) with the last two optional
 * and in either order. */
static int request_respond(lua_State *L) {
  abx__judgement *judgement = trial_for(L, "respond", ABX__ON_REQUEST)->judgement;
  if (lua_istable(L, 2)) spread_reply(L);
  lua_settop(L, 4);
  if (lua_isstring(L, 3) || lua_istable(L, 4)) lua_rotate(L, 3, 1);
  size_t len;
  lua_Integer status = luaL_optinteger(L, 2, 200);
  const char *body = luaL_optlstring(L, 4, "", &len);
  luaL_argexpected(L, lua_isnil(L, 3) || lua_istable(L, 3), 3, "a table of headers");
  abx__error why;
  if (abx__question_respond(judgement, status, body, len, &why) < 0)
    return luaL_error(L, "%s", why.text);
  for (lua_pushnil(L); lua_istable(L, 3) && lua_next(L, 3); lua_pop(L, 1))
    set_header(L, &judgement->reply->headers);
  return 0;
}

static const luaL_Reg no_methods[] = {{0}};
static const luaL_Reg request_methods[] = {
    {"body", request_body}, {"set_header", request_set_header}, {"respond", request_respond}, {0}};
static const luaL_Reg response_methods[] = {{"set_header", response_set_header}, {0}};
static const luaL_Reg file_methods[] = {{"content", file_content}, {0}};

/* A misspelt field would read as nil, and so quietly switch a test off. */
static int index_question(lua_State *L) {
  const luaL_Reg *methods = lua_touserdata(L, lua_upvalueindex(1));
  const char *name = luaL_checkstring(L, 2), *names[24];
  size_t count = 0;
  for (; methods->name; names[count++] = methods++->name)
    if (strcmp(name, methods->name) == 0) return lua_pushcfunction(L, methods->func), 1;
  if (strcmp(name, "host") == 0 || strcmp(name, "address") == 0) {
    lua_pushliteral(L, "port");
    if (lua_rawget(L, 1) != LUA_TNIL) return 0;
  }
  for (lua_pushnil(L); count < ABX__COUNT(names) && lua_next(L, 1); lua_pop(L, 1))
    if (lua_type(L, -2) == LUA_TSTRING) names[count++] = lua_tostring(L, -2);
  refuse_name(L, "field", name, names, count);
  return 0;
}

static int index_headers(lua_State *L) {
  size_t len;
  const char *name = luaL_checklstring(L, 2, &len);
  push_lower_case(L, name, len);
  lua_rawget(L, 1);
  return 1;
}

static int assign_header(lua_State *L) { return luaL_error(L, "set a header with set_header"); }

/* Gives the table on top the one metatable for `methods`, or with NULL that for headers. */
static void set_kind(lua_State *L, const luaL_Reg *methods) {
  const void *key = methods ? (const void *)methods : abx__hook_names;
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, key) == LUA_TNIL) {
    lua_pop(L, 1);
    lua_newtable(L);
    lua_pushlightuserdata(L, (void *)methods);
    lua_pushcclosure(L, methods ? index_question : index_headers, 1);
    lua_setfield(L, -2, "__index");
    lua_pushboolean(L, false);
    lua_setfield(L, -2, "__metatable");
    if (!methods) {
      lua_pushcfunction(L, assign_header);
      lua_setfield(L, -2, "__newindex");
    }
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, key);
  }
  lua_setmetatable(L, -2);
}

/* As abx__headers_join(), in memory that Lua frees if it raises an error. */
static void push_joined(lua_State *L, const abx__headers *headers, const char *name) {
  luaL_Buffer joined;
  luaL_buffinit(L, &joined);
  const char *separator = "";
  for (size_t i = 0; (i = abx__headers_find(headers, name, i)) < headers->count; i++) {
    luaL_addstring(&joined, separator);
    luaL_addstring(&joined, headers->items[i].value);
    separator = abx__header_separator(name);
  }
  luaL_pushresult(&joined);
}

static void push_headers(lua_State *L, const abx__headers *headers) {
  lua_createtable(L, 0, (int)headers->count);
  for (size_t i = 0; i < headers->count; i++) {
    const abx__header *field = &headers->items[i];
    push_lower_case(L, field->name, field->name_len);
    lua_pushvalue(L, -1);
    /* A repeated one is joined once, at its last field. */
    if (lua_rawget(L, -3) == LUA_TSTRING &&
        abx__headers_find(headers, field->name, i + 1) == headers->count)
      push_joined(L, headers, field->name);
    else
      lua_pushlstring(L, field->value, field->value_len);
    lua_remove(L, -2);
    lua_rawset(L, -3);
  }
  set_kind(L, NULL);
}

static void push_question(lua_State *L, const abx__trial *trial, bool response) {
  static const luaL_Reg *const methods[ABX__HOOK_COUNT] = {no_methods, no_methods, request_methods,
                                                           request_methods, file_methods};
  abx__question_view view;
  abx__question_describe(trial, response, &view);
  lua_createtable(L, 0, (int)view.count);
  for (const abx__question_field *field = view.fields; field < view.fields + view.count; field++) {
    if (field->kind == ABX__FIELD_TEXT)
      lua_pushstring(L, field->text);
    else if (field->kind == ABX__FIELD_NUMBER)
      lua_pushinteger(L, field->number);
    else if (field->kind == ABX__FIELD_HEADERS)
      push_headers(L, field->headers);
    else if (field->list)
      abx__lua_push_json(L, field->list);
    else
      lua_newtable(L);
    lua_setfield(L, -2, field->name);
  }
  set_kind(L, response ? response_methods : methods[trial->judgement->question.hook]);
}

/* Leaves the hook and its arguments on a thread that the trial holds. */
static int prepare_call(lua_State *L) {
  abx__trial *trial = lua_touserdata(L, 1);
  abx__hook hook = trial->judgement->question.hook;
  trial->thread = trial->policy->idle_thread;
  trial->policy->idle_thread = 0;
  if (!trial->thread) {
    lua_newthread(L);
    trial->thread = luaL_ref(L, LUA_REGISTRYINDEX);
  }
  lua_rawgeti(L, LUA_REGISTRYINDEX, trial->thread);
  lua_rawgeti(L, LUA_REGISTRYINDEX, ABX__OWNER(trial->layer, abx__layer, node)->hooks[hook]);
  push_question(L, trial, false);
  if (hook == ABX__ON_RESPONSE) push_question(L, trial, true);
  lua_xmove(L, lua_tothread(L, 2), lua_gettop(L) - 2);
  return 0;
}

/* From here on, nothing raises. */

void abx__hook_abandon(abx__trial *trial) {
  if (trial->thread) luaL_unref(trial->policy->sandbox.main, LUA_REGISTRYINDEX, trial->thread);
  trial->thread = 0;
}

static bool fail(abx__trial *trial, abx__answer *answer, const char *message) {
  answer->verdict = ABX_DENY;
  answer->failed = true;
  snprintf(answer->reason, sizeof answer->reason, "%s failed: %s",
           abx__hook_names[trial->judgement->question.hook], message);
  lua_settop(trial->policy->sandbox.main, 0);
  abx__hook_abandon(trial);
  return true;
}

static bool refuse_result(abx__trial *trial, const abx__layer *layer, lua_State *thread,
                          abx__answer *answer) {
  static const char *const verdicts[] = {"deny", "allow", "ask"};
  const char *word = lua_type(thread, 1) == LUA_TSTRING ? lua_tostring(thread, 1) : NULL;
  const char *nearest = word ? abx__nearest(word, verdicts, ABX__COUNT(verdicts)) : NULL;
  const char *quote = word ? "\"" : "";
  lua_State *L = trial->policy->sandbox.main;
  lua_Debug function;
  lua_rawgeti(L, LUA_REGISTRYINDEX, layer->hooks[trial->judgement->question.hook]);
  lua_getinfo(L, ">S", &function);
  char message[256];
  snprintf(message, sizeof message, "%s:%d: it returned %s%.40s%s, not \"%s\"", function.short_src,
           function.linedefined, word ? quote : "a ", word ? word : luaL_typename(thread, 1), quote,
           nearest ? nearest : "allow\", \"deny\" or \"ask");
  return fail(trial, answer, message);
}

static bool read_result(lua_State *thread, abx__answer *answer) {
  if (lua_type(thread, 2) == LUA_TSTRING)
    snprintf(answer->reason, sizeof answer->reason, "%s", lua_tostring(thread, 2));
  if (lua_isnoneornil(thread, 1)) return true;
  for (answer->verdict = 0; answer->verdict < ABX_PASS; answer->verdict++) {
    const char *name = abx__verdict_name(answer->verdict);
    if (lua_type(thread, 1) == LUA_TSTRING && lua_rawlen(thread, 1) == strlen(name) &&
        strcmp(lua_tostring(thread, 1), name) == 0)
      return true;
  }
  return false;
}

bool abx__hook_run(abx__trial *trial, const abx__layer *layer, abx__answer *answer) {
  abx__policy *policy = trial->policy;
  abx__sandbox *sandbox = &policy->sandbox;
  lua_State *L = sandbox->main;
  bool starts = !trial->thread;
  answer->verdict = ABX_PASS;
  answer->reason[0] = '\0';
  abx__sandbox_arm(sandbox, starts ? HOOK_BUDGET_MS : trial->budget_ms);
  if (starts && !abx__sandbox_call(sandbox, prepare_call, trial))
    return fail(trial, answer, abx__sandbox_error_text(L));
  lua_rawgeti(L, LUA_REGISTRYINDEX, trial->thread);
  lua_State *thread = lua_tothread(L, -1);
  lua_settop(L, 0);
  *trial_slot(thread) = trial;
  int results, status = lua_resume(thread, NULL, starts ? lua_gettop(thread) - 1 : 0, &results);
  trial->budget_ms = abx__sandbox_settle(sandbox);
  if (sandbox->exhausted || (status != LUA_OK && status != LUA_YIELD))
    return fail(trial, answer, abx__sandbox_error_text(thread));
  if (status == LUA_YIELD) return false;
  if (!read_result(thread, answer)) return refuse_result(trial, layer, thread, answer);
  lua_settop(thread, 0);
  if (policy->idle_thread) {
    abx__hook_abandon(trial);
  } else {
    policy->idle_thread = trial->thread;
    trial->thread = 0;
  }
  return true;
}
