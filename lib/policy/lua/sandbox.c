/* Enforces the memory and time budgets of a policy's Lua state. A debug hook looks at the clock
 * every few instructions and at each call. When a budget is gone it raises, and from then on at
 * every instruction, so that pcall cannot outlast it. Library functions that loop in C are replaced
 * by ones that look too (library.c, pattern.c). */
#include "policy/lua/sandbox.h"
#include "os/clock.h"

#include <stdlib.h>
#include <time.h>

enum {
  INSTRUCTIONS_PER_CHECK = 100,
  LARGE_ALLOCATION = 256 << 10,
  NS_PER_MS = 1000000,
  OPEN_BUDGET_MS = 2000,
};

static const char out_of_time[] = "ran out of its time budget";
static const char out_of_memory[] = "ran out of its memory budget";

static int64_t now(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return (int64_t)time.tv_sec * 1000 * NS_PER_MS + time.tv_nsec;
}

/* Reading processor time is a system call, so it is done only when the coarse clock has ticked.
 * Most hooks end before that. */
static void watch_clock(abx__sandbox *sandbox) {
  int64_t tick = now(ABX__CLOCK_CHEAP);
  if (tick == sandbox->tick) return;
  sandbox->tick = tick;
  int64_t cpu = now(CLOCK_THREAD_CPUTIME_ID);
  if (sandbox->cpu_start >= 0) sandbox->cpu_budget -= cpu - sandbox->cpu_start;
  sandbox->cpu_start = cpu;
  if (sandbox->cpu_budget < 0 && !sandbox->exhausted) sandbox->exhausted = out_of_time;
}

static void *allocate(void *user, void *block, size_t old_size, size_t size) {
  abx__sandbox *sandbox = user;
  if (!block) old_size = 0; /* it holds a type tag */
  if (size == 0) {
    free(block);
    sandbox->used -= old_size;
    return NULL;
  }
  bool grows = size > old_size, large = grows && size >= LARGE_ALLOCATION;
  if (large) watch_clock(sandbox);
  bool refused = grows && size - old_size > ABX__LUA_MEMORY - sandbox->used;
  void *moved = refused || (large && sandbox->exhausted) ? NULL : realloc(block, size);
  if (!moved) {
    sandbox->refused_size = size;
    return NULL;
  }
  /* Lua collects garbage and asks once more, so a refusal counts only if that retry fails too. */
  if (size == sandbox->refused_size) sandbox->refused_size = 0;
  sandbox->used += size - old_size;
  return moved;
}

abx__sandbox *abx__sandbox_of(lua_State *L) {
  void *sandbox;
  lua_getallocf(L, &sandbox);
  return sandbox;
}

int64_t abx__sandbox_settle(abx__sandbox *sandbox) {
  if (sandbox->refused_size && !sandbox->exhausted) sandbox->exhausted = out_of_memory;
  watch_clock(sandbox);
  return sandbox->cpu_budget / NS_PER_MS;
}

static void on_step(lua_State *L, lua_Debug *event) {
  (void)event;
  abx__sandbox_check(L);
}

void abx__sandbox_check(lua_State *L) {
  abx__sandbox *sandbox = abx__sandbox_of(L);
  abx__sandbox_settle(sandbox);
  if (!sandbox->exhausted) return;
  lua_sethook(L, on_step, LUA_MASKCOUNT | LUA_MASKCALL, 1);
  lua_Debug frame;
  for (int level = 0; lua_getstack(L, level, &frame) && lua_getinfo(L, "Sl", &frame); level++) {
    if (frame.currentline <= 0) continue;
    lua_pushfstring(L, "%s:%d: %s", frame.short_src, frame.currentline, sandbox->exhausted);
    lua_error(L);
  }
  lua_pushstring(L, sandbox->exhausted);
  lua_error(L);
}

void abx__sandbox_arm(abx__sandbox *sandbox, int64_t milliseconds) {
  /* Lua's string buffers fail without collecting first, so garbage must not fill the budget. */
  if (sandbox->used > ABX__LUA_MEMORY / 2) lua_gc(sandbox->main, LUA_GCCOLLECT);
  sandbox->exhausted = NULL;
  sandbox->refused_size = 0;
  sandbox->tick = now(ABX__CLOCK_CHEAP);
  sandbox->cpu_start = -1;
  sandbox->cpu_budget = milliseconds * NS_PER_MS;
}

bool abx__sandbox_call(abx__sandbox *sandbox, lua_CFunction function, void *argument) {
  lua_State *L = sandbox->main;
  lua_sethook(L, on_step, LUA_MASKCOUNT | LUA_MASKCALL, INSTRUCTIONS_PER_CHECK);
  lua_pushcfunction(L, function);
  lua_pushlightuserdata(L, argument);
  bool ok = lua_pcall(L, 1, 1, 0) == LUA_OK;
  abx__sandbox_settle(sandbox);
  return ok && !sandbox->exhausted;
}

const char *abx__sandbox_error_text(lua_State *L) {
  const char *exhausted = abx__sandbox_of(L)->exhausted;
  const char *text = lua_gettop(L) && lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : NULL;
  if (exhausted && (!text || !strstr(text, exhausted))) return exhausted;
  return text ? text : "raised an error that is not a string";
}

int abx__sandbox_open(abx__sandbox *sandbox, abx__error *error) {
  sandbox->main = lua_newstate(allocate, sandbox);
  if (!sandbox->main) return abx__fail_memory(error);
  abx__sandbox_arm(sandbox, OPEN_BUDGET_MS);
  bool opened = abx__sandbox_call(sandbox, abx__sandbox_open_library, NULL);
  lua_settop(sandbox->main, 0);
  return opened ? 0 : abx__fail_memory(error);
}

void abx__sandbox_close(abx__sandbox *sandbox) {
  if (!sandbox->main) return;
  lua_sethook(sandbox->main, NULL, 0, 0);
  lua_close(sandbox->main);
  sandbox->main = NULL;
}

void abx__lua_push_json(lua_State *L, const json_t *value) {
  luaL_checkstack(L, 3, "a value is nested too deeply");
  if (json_is_string(value)) {
    lua_pushlstring(L, json_string_value(value), json_string_length(value));
  } else if (json_is_integer(value)) {
    lua_pushinteger(L, json_integer_value(value));
  } else if (json_is_real(value)) {
    lua_pushnumber(L, json_real_value(value));
  } else if (json_is_boolean(value)) {
    lua_pushboolean(L, json_is_true(value));
  } else if (json_is_array(value)) {
    lua_newtable(L);
    for (size_t i = 0; i < json_array_size(value); i++) {
      abx__lua_push_json(L, json_array_get(value, i));
      lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
  } else if (json_is_object(value)) {
    const char *key;
    json_t *member;
    lua_newtable(L);
    json_object_foreach((json_t *)value, key, member) {
      if (strcmp(key, "1") == 0)
        lua_pushinteger(L, 1);
      else
        lua_pushstring(L, key);
      abx__lua_push_json(L, member);
      lua_rawset(L, -3);
    }
  } else {
    lua_pushnil(L);
  }
}
