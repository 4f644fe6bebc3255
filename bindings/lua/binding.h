/* Declares what the files of the Lua binding share. It uses nothing of the library but
 * agentbox.h. */
#pragma once

#include <agentbox.h>
#include <lauxlib.h>
#include <lua.h>
#include <stdbool.h>

__attribute__((visibility("default"))) int luaopen_agentbox_core(lua_State *L);
int luaopen_agentbox_sys(lua_State *L);

/* Adds the functions on values to the table at the top of the stack. */
void abx__lua_open_values(lua_State *L);
/* Converts the argument at `index`; nil gives NULL. The result belongs to a guard that this leaves
 * on the stack, so that an error cannot leak it. Raises for what a value cannot hold. */
const abx_value *abx__lua_check_value(lua_State *L, int index);
void abx__lua_push_value(lua_State *L, const abx_value *value);
/* Raises unless the argument is a string without NUL, which C would silently cut short. */
const char *abx__lua_check_text(lua_State *L, int index);
/* Raises unless the argument is a list of such strings. The array ends with NULL and belongs to a
 * userdata that this leaves on the stack. */
const char **abx__lua_check_words(lua_State *L, int index, size_t *count);

/* The parts of agentbox.sys. */
extern const luaL_Reg abx__lua_terminal_functions[], abx__lua_process_functions[];
int abx__lua_check_int(lua_State *L, int index);
/* Returns nil, errno's message and errno. */
int abx__lua_errno(lua_State *L);
/* Where a box's owner finds its parent. */
enum { ABX__LUA_CHANNEL_FD = 3 };
/* Returns the arguments to go on with, which in the child are an owner's. */
char **abx__lua_fork_spare_owner(char **argv);
/* Gives its pid and its channel, once; or nothing. */
int abx__lua_take_spare_owner(lua_State *L);
/* Undoes sys.raw(). Safe in a signal handler. */
void abx__lua_restore_terminal(void);
