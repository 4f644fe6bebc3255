/* Declares the Lua state that a policy's code runs in, which has no access to the host and has
 * budgets of memory and time. */
#pragma once

#include <lauxlib.h>
#include <lua.h>

#include "core/json.h"

enum { ABX__LUA_MEMORY = 96 << 20 };

typedef struct abx__sandbox {
  lua_State *main;
  void (*print)(void *user, const char *where, const char *text, size_t len);
  void *user;
  /* Which budget ran out since the last arming, as a message; NULL if none. Once it is set,
   * whatever the code goes on to return must be ignored. */
  const char *exhausted;

  /* Private. */
  size_t used, refused_size;
  int64_t tick, cpu_start, cpu_budget;
} abx__sandbox;

int abx__sandbox_open(abx__sandbox *sandbox, abx__error *error);
void abx__sandbox_close(abx__sandbox *sandbox);
/* Starts a budget of processor time, so that a busy host does not use it up. */
void abx__sandbox_arm(abx__sandbox *sandbox, int64_t milliseconds);
/* Brings `exhausted` up to date, and returns the milliseconds that are left. */
int64_t abx__sandbox_settle(abx__sandbox *sandbox);
/* The one way in: calls `function` protected, with `argument` as light userdata. Leaves one value
 * on the stack of `main`: its result, or if this returns false the error. */
bool abx__sandbox_call(abx__sandbox *sandbox, lua_CFunction function, void *argument);
/* The error on top of the stack as text. Raises nothing. */
const char *abx__sandbox_error_text(lua_State *L);

/* These may raise, so they are for code beneath abx__sandbox_call() or in a Lua thread. */

/* Raises once a budget is used up. Each loop in C that Lua code can make long calls it. */
void abx__sandbox_check(lua_State *L);
/* Globals for one layer, with its own copies of the libraries. */
void abx__sandbox_push_globals(lua_State *L);
void abx__lua_push_json(lua_State *L, const json_t *value);

/* For sandbox.c. */
abx__sandbox *abx__sandbox_of(lua_State *L);
int abx__sandbox_open_library(lua_State *L);
extern const luaL_Reg abx__pattern_functions[], abx__json_functions[];
