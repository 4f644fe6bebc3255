/* Implements agentbox.core, which wraps the public C API and calls methods by name;
 * lua/types/core.lua describes it.
 *
 * No Lua code runs beneath a library frame, so no error can jump across one: the library's
 * callbacks only copy each event into a queue, which Lua empties with context:next_event(). Boxes
 * and operations appear there by number. A call that fails returns nil, a message and a code. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "binding.h"

#define CONTEXT "agentbox.context"
#define CONFIG "agentbox.config"
#define BOX "agentbox.box"
#define OPERATION "agentbox.operation"

typedef struct queued {
  struct queued *next;
  lua_Integer source;
  uint32_t kind;
  uint64_t id;
  abx_value *value;
  size_t len;
  char data[];
} queued;

typedef struct context {
  abx_ctx *ctx;
  queued *first, *last;
  lua_Integer sources;
  bool lost; /* an event could not be copied */
} context;

typedef struct source {
  context *owner;
  lua_Integer number;
} source;

/* A box or an operation. Its user value keeps the context alive. */
typedef struct handle {
  void *object;
  source from;
} handle;

static int push_failure(lua_State *L, const context *c, int32_t code) {
  const char *message = c && c->ctx ? abx_ctx_error(c->ctx) : NULL;
  lua_pushnil(L);
  lua_pushstring(L, message && *message ? message : abx_strerror(code));
  lua_pushinteger(L, code);
  return 3;
}

static int push_status(lua_State *L, const context *c, int32_t code) {
  if (code < 0) return push_failure(L, c, code);
  lua_pushboolean(L, true);
  return 1;
}

/* ---- Events ---- */

static void on_event(const abx_event *event, void *user) {
  const source *from = user;
  context *c = from->owner;
  queued *item = malloc(sizeof *item + event->len);
  abx_value *value = event->value ? abx_value_copy(event->value) : NULL;
  if (!item || (event->value && !value)) {
    free(item);
    abx_value_free(value);
    c->lost = true;
    return;
  }
  *item = (queued){NULL, from->number, event->kind, event->id, value, event->len};
  if (event->len) memcpy(item->data, event->data, event->len);
  *(c->last ? &c->last->next : &c->first) = item;
  c->last = item;
}

/* A box's events outlast its handle, so its source is a copy that the last one frees. */
static void on_box_event(const abx_event *event, void *user) {
  on_event(event, user);
  if (event->kind == ABX_EVENT_CLOSED) free(user);
}

static void drop_first_event(context *c) {
  queued *item = c->first;
  c->first = item->next;
  if (!c->first) c->last = NULL;
  abx_value_free(item->value);
  free(item);
}

/* ---- Handles ---- */

static context *check_context(lua_State *L) {
  context *c = luaL_checkudata(L, 1, CONTEXT);
  if (!c->ctx) luaL_error(L, "the context is closed");
  return c;
}

static handle *check_handle(lua_State *L, const char *type) {
  handle *h = luaL_checkudata(L, 1, type);
  if (!h->object) luaL_error(L, "this %s is closed", type);
  return h;
}

static abx_config *check_config(lua_State *L, int index) {
  return *(abx_config **)luaL_checkudata(L, index, CONFIG);
}

/* Argument 1 is the context, or a handle of it. */
static handle *push_handle(lua_State *L, context *c, const char *type) {
  handle *h = lua_newuserdatauv(L, sizeof *h, 1);
  *h = (handle){.from = {c, ++c->sources}};
  luaL_setmetatable(L, type);
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, -2, 1);
  return h;
}

static int handle_number(lua_State *L) {
  handle *h = luaL_testudata(L, 1, BOX);
  if (!h) h = luaL_checkudata(L, 1, OPERATION);
  lua_pushinteger(L, h->from.number);
  return 1;
}

/* ---- Calls that give an operation ---- */

/* The handle is at the top of the stack. */
static int finish_operation(lua_State *L, handle *h, int32_t rc, abx_op *op) {
  h->object = op;
  if (rc == 0) rc = abx_op_listen(op, on_event, &h->from);
  return rc < 0 ? push_failure(L, h->from.owner, rc) : 1;
}

static int context_call(lua_State *L) {
  context *c = check_context(L);
  lua_settop(L, 4);
  const char *method = abx__lua_check_text(L, 2);
  const abx_value *options = abx__lua_check_value(L, 3);
  const abx_config *config = lua_isnil(L, 4) ? NULL : check_config(L, 4);
  handle *h = push_handle(L, c, OPERATION);
  abx_op *op;
  int32_t rc = abx_call(c->ctx, method, config, options, &op);
  return finish_operation(L, h, rc, op);
}

static int box_call(lua_State *L) {
  const handle *box = check_handle(L, BOX);
  const char *method = abx__lua_check_text(L, 2);
  const abx_value *options = abx__lua_check_value(L, 3);
  handle *h = push_handle(L, box->from.owner, OPERATION);
  abx_op *op;
  int32_t rc = abx_box_call(box->object, method, options, &op);
  return finish_operation(L, h, rc, op);
}

/* ---- Operations ---- */

static int operation_result(lua_State *L) {
  const abx_op *op = check_handle(L, OPERATION)->object;
  lua_pushinteger(L, abx_op_status(op));
  abx__lua_push_value(L, abx_op_result(op));
  lua_pushstring(L, abx_op_error(op));
  return 3;
}

static int operation_write(lua_State *L) {
  handle *h = check_handle(L, OPERATION);
  size_t len;
  const char *data = luaL_checklstring(L, 2, &len);
  return push_status(L, h->from.owner, abx_op_write(h->object, data, len));
}

static int operation_end_input(lua_State *L) {
  handle *h = check_handle(L, OPERATION);
  return push_status(L, h->from.owner, abx_op_end_input(h->object));
}

static int operation_pause(lua_State *L) {
  handle *h = check_handle(L, OPERATION);
  return push_status(L, h->from.owner, abx_op_pause(h->object, lua_toboolean(L, 2)));
}

static int operation_signal(lua_State *L) {
  handle *h = check_handle(L, OPERATION);
  return push_status(L, h->from.owner, abx_op_signal(h->object, (int32_t)luaL_checkinteger(L, 2)));
}

static int operation_resize(lua_State *L) {
  handle *h = check_handle(L, OPERATION);
  uint32_t rows = (uint32_t)luaL_checkinteger(L, 2), columns = (uint32_t)luaL_checkinteger(L, 3);
  return push_status(L, h->from.owner, abx_op_resize(h->object, rows, columns));
}

static int operation_cancel(lua_State *L) {
  handle *h = check_handle(L, OPERATION);
  return push_status(L, h->from.owner, abx_op_cancel(h->object));
}

static int operation_free(lua_State *L) {
  handle *h = luaL_checkudata(L, 1, OPERATION);
  if (h->object) abx_op_free(h->object);
  h->object = NULL;
  return 0;
}

/* ---- Boxes ---- */

/* The handle is at the top of the stack. */
static int finish_box(lua_State *L, handle *h, int32_t rc, abx_box *box) {
  if (rc < 0) return push_failure(L, h->from.owner, rc);
  source *from = malloc(sizeof *from);
  if (from) *from = h->from;
  rc = from ? abx_box_listen(box, on_box_event, from) : ABX_ENOMEM;
  if (rc < 0) {
    free(from);
    abx_box_close(box);
    return push_failure(L, NULL, rc);
  }
  h->object = box;
  return 1;
}

static int context_start(lua_State *L) {
  context *c = check_context(L);
  const abx_config *config = lua_isnoneornil(L, 2) ? NULL : check_config(L, 2);
  const abx_value *options = abx__lua_check_value(L, 3);
  handle *h = push_handle(L, c, BOX);
  abx_box *box = NULL;
  int32_t rc = abx_box_start(c->ctx, config, options, &box);
  return finish_box(L, h, rc, box);
}

static int context_open(lua_State *L) {
  context *c = check_context(L);
  const char *name = abx__lua_check_text(L, 2);
  handle *h = push_handle(L, c, BOX);
  abx_box *box = NULL;
  int32_t rc = abx_box_open(c->ctx, name, &box);
  return finish_box(L, h, rc, box);
}

static int box_fork(lua_State *L) {
  const handle *original = check_handle(L, BOX);
  const abx_config *config = lua_isnoneornil(L, 2) ? NULL : check_config(L, 2);
  const abx_value *options = abx__lua_check_value(L, 3);
  handle *h = push_handle(L, original->from.owner, BOX);
  abx_box *box = NULL;
  int32_t rc = abx_box_fork(original->object, config, options, &box);
  return finish_box(L, h, rc, box);
}

static int box_name(lua_State *L) {
  lua_pushstring(L, abx_box_name(check_handle(L, BOX)->object));
  return 1;
}

static int box_decide(lua_State *L) {
  handle *h = check_handle(L, BOX);
  uint64_t question = (uint64_t)luaL_checkinteger(L, 2);
  uint32_t verdict = (uint32_t)luaL_checkinteger(L, 3);
  const abx_value *options = abx__lua_check_value(L, 4);
  return push_status(L, h->from.owner, abx_box_decide(h->object, question, verdict, options));
}

static int box_close(lua_State *L) {
  handle *h = luaL_checkudata(L, 1, BOX);
  if (h->object) abx_box_close(h->object);
  h->object = NULL;
  return 0;
}

/* ---- Configuration ---- */

static int core_config(lua_State *L) {
  abx_config **config = (abx_config **)lua_newuserdatauv(L, sizeof(abx_config *), 0);
  *config = NULL;
  luaL_setmetatable(L, CONFIG);
  int32_t rc = abx_config_new(config);
  return rc < 0 ? push_failure(L, NULL, rc) : 1;
}

static int config_add(lua_State *L) {
  abx_config *config = check_config(L, 1);
  const char *origin = abx__lua_check_text(L, 2);
  return push_status(L, NULL, abx_config_add(config, origin, abx__lua_check_value(L, 3)));
}

static int config_add_lua(lua_State *L) {
  size_t len;
  const char *origin = abx__lua_check_text(L, 2), *lua = luaL_checklstring(L, 3, &len);
  return push_status(L, NULL, abx_config_add_lua(check_config(L, 1), origin, lua, len));
}

static int config_add_file(lua_State *L) {
  return push_status(L, NULL, abx_config_add_file(check_config(L, 1), abx__lua_check_text(L, 2)));
}

static int config_add_project(lua_State *L) {
  abx_config *config = check_config(L, 1);
  const char *folder = abx__lua_check_text(L, 2);
  return push_status(L, NULL, abx_config_add_project(config, folder, abx__lua_check_value(L, 3)));
}

static int config_add_hook(lua_State *L) {
  return push_status(L, NULL, abx_config_add_hook(check_config(L, 1), abx__lua_check_text(L, 2)));
}

static int config_free(lua_State *L) {
  abx_config **config = (abx_config **)luaL_checkudata(L, 1, CONFIG);
  if (*config) abx_config_free(*config);
  *config = NULL;
  return 0;
}

/* ---- Contexts ---- */

static int core_context(lua_State *L) {
  const abx_value *options = abx__lua_check_value(L, 1);
  context *c = lua_newuserdatauv(L, sizeof *c, 0);
  *c = (context){0};
  luaL_setmetatable(L, CONTEXT);
  int32_t rc = abx_ctx_new(NULL, options, &c->ctx);
  return rc < 0 ? push_failure(L, NULL, rc) : 1;
}

static int context_run(lua_State *L) {
  context *c = check_context(L);
  return push_status(L, c, abx_ctx_run(c->ctx, luaL_checkinteger(L, 2)));
}

static int context_pollable(lua_State *L) {
  context *c = check_context(L);
  lua_pushinteger(L, abx_ctx_fd(c->ctx));
  lua_pushinteger(L, abx_ctx_timeout(c->ctx));
  return 2;
}

static int context_next_event(lua_State *L) {
  context *c = check_context(L);
  if (c->lost) return luaL_error(L, "out of memory: an event was lost");
  const queued *item = c->first;
  if (!item) return 0;
  lua_pushinteger(L, item->source);
  lua_pushinteger(L, item->kind);
  if (item->value)
    abx__lua_push_value(L, item->value);
  else
    lua_pushlstring(L, item->data, item->len);
  lua_pushinteger(L, (lua_Integer)item->id);
  drop_first_event(c);
  return 4;
}

/* Lua finalizes in the reverse order of creation, so each handle has been released by now. */
static int context_free(lua_State *L) {
  context *c = luaL_checkudata(L, 1, CONTEXT);
  if (c->ctx && abx_ctx_free(c->ctx) >= 0) c->ctx = NULL;
  while (c->first) drop_first_event(c);
  return 0;
}

static int core_now(lua_State *L) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  lua_pushnumber(L, (lua_Number)now.tv_sec + (lua_Number)now.tv_nsec / 1e9);
  return 1;
}

/* ---- The module ---- */

static void define_class(lua_State *L, const char *name, const luaL_Reg *methods,
                         lua_CFunction release) {
  luaL_newmetatable(L, name);
  lua_pushcfunction(L, release);
  lua_setfield(L, -2, "__gc");
  lua_newtable(L);
  luaL_setfuncs(L, methods, 0);
  lua_setfield(L, -2, "__index");
  lua_pop(L, 1);
}

static const luaL_Reg context_methods[] = {{"run", context_run},
                                           {"pollable", context_pollable},
                                           {"next_event", context_next_event},
                                           {"start", context_start},
                                           {"open", context_open},
                                           {"call", context_call},
                                           {NULL, NULL}};
static const luaL_Reg config_methods[] = {
    {"add", config_add},           {"add_lua", config_add_lua},
    {"add_file", config_add_file}, {"add_project", config_add_project},
    {"add_hook", config_add_hook}, {NULL, NULL}};
static const luaL_Reg box_methods[] = {{"number", handle_number},
                                       {"name", box_name},
                                       {"decide", box_decide},
                                       {"fork", box_fork},
                                       {"close", box_close},
                                       {"call", box_call},
                                       {NULL, NULL}};
static const luaL_Reg operation_methods[] = {
    {"number", handle_number},    {"result", operation_result},
    {"write", operation_write},   {"end_input", operation_end_input},
    {"pause", operation_pause},   {"signal", operation_signal},
    {"resize", operation_resize}, {"cancel", operation_cancel},
    {"free", operation_free},     {NULL, NULL}};

int luaopen_agentbox_core(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"context", core_context}, {"config", core_config}, {"now", core_now}, {NULL, NULL}};
  define_class(L, CONTEXT, context_methods, context_free);
  define_class(L, CONFIG, config_methods, config_free);
  define_class(L, BOX, box_methods, box_close);
  define_class(L, OPERATION, operation_methods, operation_free);
  luaL_newlib(L, functions);
  abx__lua_open_values(L);
  lua_pushstring(L, abx_version());
  lua_setfield(L, -2, "version");
  return 1;
}
