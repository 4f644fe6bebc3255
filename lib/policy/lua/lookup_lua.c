/* Implements the `host` table of built-in profiles. profiles/lib/host.lua declares its
 * functions. */
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/embedded.h"
#include "core/fs.h"
#include "core/tokens.h"
#include "loop/environment.h"
#include "loop/projects.h"
#include "policy/lua/lookup.h"
#include "policy/lua/sandbox.h"

enum { MAX_TEXT = 1 << 20, MAX_READ = 8 << 20, MAX_NAMES = 1024, MAX_WORDS = MAX_NAMES + 32 };

static const abx__lookup *lookup_of(lua_State *L) {
  const abx__lookup *lookup = *(abx__lookup **)lua_touserdata(L, lua_upvalueindex(1));
  if (!lookup) luaL_error(L, "the host can be looked at only while a profile loads");
  return lookup;
}

static bool resolve_argument(lua_State *L, char real[PATH_MAX]) {
  const char *path = luaL_optstring(L, 1, "");
  lookup_of(L);
  return abx__lookup_resolve(path, real);
}

static int push_borrowed(lua_State *L) {
  abx__lua_push_json(L, lua_touserdata(L, 1));
  return 1;
}

/* Takes `value`, even if pushing it raises. */
static int push(lua_State *L, json_t *value) {
  lua_pushcfunction(L, push_borrowed);
  lua_pushlightuserdata(L, value);
  int status = lua_pcall(L, 1, 1, 0);
  json_decref(value);
  return status == LUA_OK ? 1 : lua_error(L);
}

static int push_text(lua_State *L, abx__buf *text, bool ok) {
  json_t *value = ok ? abx__json_bytes(text->len ? (char *)text->data : "", text->len) : NULL;
  abx__buf_free(text);
  return push(L, value);
}

static int host_env(lua_State *L) {
  lookup_of(L);
  lua_pushstring(L, abx__host_variable(luaL_checkstring(L, 1)));
  return 1;
}

static int host_resolve(lua_State *L) {
  char real[PATH_MAX];
  lua_pushstring(L, resolve_argument(L, real) ? real : NULL);
  return 1;
}

static int host_link(lua_State *L) {
  char text[PATH_MAX];
  const char *path = luaL_checkstring(L, 1);
  lookup_of(L);
  ssize_t len = readlink(path, text, sizeof text - 1);
  text[len > 0 ? len : 0] = '\0';
  lua_pushstring(L, len > 0 && !abx__from_project(path) ? text : NULL);
  return 1;
}

static int host_program(lua_State *L) {
  char path[PATH_MAX], real[PATH_MAX];
  lookup_of(L);
  bool found = abx__lookup_program(luaL_checkstring(L, 1), path);
  lua_pushstring(L, found ? realpath(path, real) : NULL);
  return 1;
}

static int host_command(lua_State *L) {
  char path[PATH_MAX];
  lookup_of(L);
  lua_pushstring(L, abx__lookup_program(luaL_checkstring(L, 1), path) ? path : NULL);
  return 1;
}

static int push_file(lua_State *L, const char *real, lua_Integer wanted) {
  struct stat status;
  if (stat(real, &status) < 0 || !S_ISREG(status.st_mode)) return push(L, NULL);
  size_t size = (size_t)ABX__MIN(wanted, status.st_size);
  luaL_Buffer text;
  char *data = luaL_buffinitsize(L, &text, size);
  int fd = open(real, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  ssize_t len = fd < 0 ? -1 : abx__read_full(fd, data, size);
  abx__close(&fd);
  if (len < 0) return push(L, NULL);
  luaL_pushresultsize(&text, (size_t)len);
  return 1;
}

static int host_read(lua_State *L) {
  char real[PATH_MAX];
  lua_Integer wanted = luaL_optinteger(L, 2, MAX_TEXT);
  luaL_argcheck(L, wanted > 0 && wanted <= MAX_READ, 2, "out of range");
  return resolve_argument(L, real) ? push_file(L, real, wanted) : push(L, NULL);
}

static int host_read_project(lua_State *L) {
  char folder[PATH_MAX], path[PATH_MAX], real[PATH_MAX];
  const char *name = luaL_checkstring(L, 2);
  if (!lookup_of(L)->is_finishing) return luaL_error(L, "only `finish` can read the project");
  bool has_no_link = realpath(luaL_checkstring(L, 1), folder) &&
                     abx__path(path, NULL, "%s/%s", folder, name) == 0 && realpath(path, real) &&
                     strcmp(path, real) == 0;
  return has_no_link ? push_file(L, real, MAX_TEXT) : push(L, NULL);
}

static int host_holds_token(lua_State *L) {
  size_t len;
  const char *data = luaL_checklstring(L, 1, &len);
  abx__cur text = abx__cur_of(data, len);
  lua_pushboolean(L, abx__token_next(&text, &(abx__token){0}));
  return 1;
}

static int is_entry(const struct dirent *entry) {
  return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int host_list(lua_State *L) {
  char real[PATH_MAX];
  struct dirent **entries = NULL;
  lua_Integer most = luaL_optinteger(L, 2, MAX_NAMES);
  int count = resolve_argument(L, real) ? scandir(real, &entries, is_entry, alphasort) : 0;
  json_t *names = json_array();
  for (int i = 0; i < count; i++) {
    if (count <= most) json_array_append_new(names, abx__json_text(entries[i]->d_name));
    free(entries[i]);
  }
  free((void *)entries);
  return push(L, names);
}

/* The strings live as long as the table does. */
static void read_words(lua_State *L, int index, const char *out[MAX_WORDS + 1]) {
  luaL_checktype(L, index, LUA_TTABLE);
  size_t count = lua_rawlen(L, index);
  luaL_argcheck(L, count <= MAX_WORDS, index, "too long");
  for (size_t i = 0; i < count; i++) {
    luaL_argcheck(L, lua_rawgeti(L, index, (lua_Integer)i + 1) == LUA_TSTRING, index, "not text");
    out[i] = lua_tostring(L, -1);
    lua_pop(L, 1);
  }
  out[count] = NULL;
}

static int host_output(lua_State *L) {
  const char *argv[MAX_WORDS + 1], *inputs[MAX_WORDS + 1];
  read_words(L, 1, argv);
  read_words(L, 2, inputs);
  abx__buf text = {.max = MAX_TEXT};
  return push_text(L, &text, abx__lookup_output(lookup_of(L), argv, inputs, &text));
}

static int host_git_settings(lua_State *L) {
  abx__error error;
  abx__fail_memory(&error);
  json_t *settings = abx__lookup_git_settings(lookup_of(L), &error);
  return settings ? push(L, settings) : luaL_error(L, "%s", error.text);
}

static int host_decode_json(lua_State *L) {
  size_t len;
  const char *text = luaL_optlstring(L, 1, "", &len);
  return push(L, json_loadb(text, len, 0, NULL));
}

static int host_keep(lua_State *L) {
  size_t len;
  const char *label = luaL_checkstring(L, 1), *value = luaL_checklstring(L, 2, &len);
  if (json_object_set_new_nocheck(lookup_of(L)->found, label, abx__json_bytes(value, len)) < 0)
    return luaL_error(L, "out of memory");
  lua_createtable(L, 0, 1);
  lua_pushvalue(L, 1);
  lua_setfield(L, -2, "found");
  return 1;
}

/* Upvalues: the layer's globals, and the modules that it has loaded. */
static int require_module(lua_State *L) {
  static const char prefix[] = "agentbox.";
  const char *name = luaL_checkstring(L, 1);
  if (lua_getfield(L, lua_upvalueindex(2), name) != LUA_TNIL) return 1;
  const char *stem = luaL_gsub(L, luaL_gsub(L, name, prefix, ""), ".", "/");
  const abx__embedded *file = abx__embedded_find(lua_pushfstring(L, "%s.lua", stem));
  if (!file) return luaL_error(L, "there is no module %s", name);
  if (luaL_loadbufferx(L, (const char *)file->start, (size_t)(file->end - file->start),
                       lua_pushfstring(L, "=%s", file->name), "t"))
    return lua_error(L);
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_setupvalue(L, -2, 1);
  lua_getfield(L, lua_upvalueindex(2), "");
  lua_call(L, 1, 1);
  lua_pushvalue(L, -1);
  lua_setfield(L, lua_upvalueindex(2), name);
  return 1;
}

void abx__lookup_open(lua_State *L, abx__lookup *const *lookup) {
  static const luaL_Reg functions[] = {
      {"env", host_env},
      {"resolve", host_resolve},
      {"link", host_link},
      {"program", host_program},
      {"command", host_command},
      {"read", host_read},
      {"list", host_list},
      {"output", host_output},
      {"git_settings", host_git_settings},
      {"decode_json", host_decode_json},
      {"keep", host_keep},
      {"read_project", host_read_project},
      {"holds_token", host_holds_token},
      {0},
  };
  lua_pushvalue(L, -1);
  lua_newtable(L);
  lua_newtable(L);
  lua_pushlightuserdata(L, (void *)lookup);
  luaL_setfuncs(L, functions, 1);
  lua_pushstring(L, (*lookup)->folders->user_home);
  lua_setfield(L, -2, "home");
  lua_pushstring(L, getenv("PATH") ? getenv("PATH") : "");
  lua_setfield(L, -2, "search_path");
  lua_setfield(L, -2, ""); /* each module gets it as its argument */
  lua_pushcclosure(L, require_module, 2);
  lua_setfield(L, -2, "require");
}
