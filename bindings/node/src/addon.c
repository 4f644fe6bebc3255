/* Exposes the engine as a Node-API module. Only lib/engine.js calls it. */
#define NAPI_VERSION 8
#include <limits.h>
#include <node_api.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "engine.h"

/* Of the reports that a guest can cause without limit while JavaScript is busy. */
enum { MAX_WAITING_AUDITS = 10000 };

/* Both the JavaScript object and the channel hold it. */
typedef struct bridge {
  engine *engine;
  napi_threadsafe_function channel; /* NULL once Node has closed it */
  bool refused;                     /* the engine's thread may not use the channel any more */
  atomic_int waiting;
  int holders;
} bridge;

static napi_value fail(napi_env env, int code) {
  napi_throw_error(env, abx_error_name(code), abx_strerror(code));
  return NULL;
}

static void send_report(void *user, report *news) {
  bridge *self = user;
  if (self->refused || (news->kind == ABX_EVENT_AUDIT && self->waiting >= MAX_WAITING_AUDITS)) {
    free(news);
    return;
  }
  self->waiting++;
  self->refused = napi_call_threadsafe_function(self->channel, news, napi_tsfn_blocking) != napi_ok;
  if (self->refused) free(news);
}

static void on_engine_ended(void *user) {
  const bridge *self = user;
  if (!self->refused) napi_release_threadsafe_function(self->channel, napi_tsfn_release);
}

/* Calls listener(handle, kind, question, bytes). With no `env`, the bridge may be gone. */
static void deliver(napi_env env, napi_value listener, void *user, void *data) {
  report *news = data;
  napi_value nothing, args[4];
  if (env) ((bridge *)user)->waiting--;
  if (env && napi_get_undefined(env, &nothing) == napi_ok &&
      napi_create_int64(env, news->handle, &args[0]) == napi_ok &&
      napi_create_uint32(env, news->kind, &args[1]) == napi_ok &&
      napi_create_int64(env, news->question, &args[2]) == napi_ok &&
      napi_create_buffer_copy(env, news->len, news->bytes, NULL, &args[3]) == napi_ok)
    napi_call_function(env, nothing, listener, 4, args, NULL);
  free(news);
}

static void release(napi_env env, void *user, void *hint) {
  (void)env, (void)hint;
  bridge *self = user;
  if (--self->holders) return;
  engine_free(self->engine);
  free(self);
}

/* Either the engine has ended, or a worker is being torn down with boxes open. */
static void on_channel_closed(napi_env env, void *user, void *hint) {
  bridge *self = user;
  if (self->engine) engine_join(self->engine);
  self->channel = NULL;
  release(env, self, hint);
}

static bool get_arguments(napi_env env, napi_callback_info info, size_t count, napi_value *args) {
  return napi_get_cb_info(env, info, &count, args, NULL, NULL) == napi_ok;
}

static bridge *bridge_of(napi_env env, napi_callback_info info, size_t count, napi_value *args) {
  void *self = NULL;
  if (!get_arguments(env, info, count, args) ||
      napi_get_value_external(env, args[0], &self) != napi_ok)
    fail(env, ABX_EINVAL);
  return self;
}

/* create(listener, home or undefined) */
static napi_value create(napi_env env, napi_callback_info info) {
  napi_value args[2], name, object;
  char home[PATH_MAX + 4];
  size_t len = 0;
  if (!get_arguments(env, info, 2, args)) return NULL;
  bool has_home = napi_get_value_string_utf8(env, args[1], home, sizeof home, &len) == napi_ok;
  bridge *self = len < PATH_MAX ? calloc(1, sizeof *self) : NULL;
  if (!self || napi_create_string_utf8(env, "agentbox", NAPI_AUTO_LENGTH, &name) != napi_ok ||
      napi_create_threadsafe_function(env, args[0], NULL, name, 0, 1, self, on_channel_closed, self,
                                      deliver, &self->channel) != napi_ok) {
    free(self);
    return fail(env, ABX_EINVAL);
  }
  self->holders = 1;
  int rc = engine_new(has_home ? home : NULL, (engine_owner){send_report, on_engine_ended, self},
                      &self->engine);
  if (rc < 0) {
    on_engine_ended(self);
    return fail(env, rc);
  }
  if (napi_create_external(env, self, release, NULL, &object) != napi_ok) {
    engine_quit(self->engine);
    return fail(env, ABX_ENOMEM);
  }
  self->holders++;
  return object;
}

/* post(engine, handle, json, data or undefined) */
static napi_value post(napi_env env, napi_callback_info info) {
  napi_value args[4];
  const bridge *self = bridge_of(env, info, 4, args);
  if (!self) return NULL;
  order head = {0};
  void *data = NULL;
  bool has_data = false;
  if (napi_get_value_int64(env, args[1], &head.handle) != napi_ok ||
      napi_get_value_string_utf8(env, args[2], NULL, 0, &head.json_len) != napi_ok ||
      napi_is_buffer(env, args[3], &has_data) != napi_ok ||
      (has_data && napi_get_buffer_info(env, args[3], &data, &head.data_len) != napi_ok))
    return fail(env, ABX_EINVAL);
  order *next = malloc(sizeof *next + head.json_len + head.data_len + 1);
  if (!next) return fail(env, ABX_ENOMEM);
  *next = head;
  napi_get_value_string_utf8(env, args[2], next->bytes, head.json_len + 1, NULL);
  if (data) memcpy(next->bytes + head.json_len, data, head.data_len);
  engine_post(self->engine, next);
  return NULL;
}

/* keepAlive(engine, boolean) */
static napi_value keep_alive(napi_env env, napi_callback_info info) {
  napi_value args[2];
  const bridge *self = bridge_of(env, info, 2, args);
  bool alive;
  if (self && self->channel && napi_get_value_bool(env, args[1], &alive) == napi_ok)
    (alive ? napi_ref_threadsafe_function : napi_unref_threadsafe_function)(env, self->channel);
  return NULL;
}

/* quit(engine, whether to wait) */
static napi_value quit(napi_env env, napi_callback_info info) {
  napi_value args[2];
  const bridge *self = bridge_of(env, info, 2, args);
  bool wait;
  if (self && napi_get_value_bool(env, args[1], &wait) == napi_ok)
    (wait ? engine_join : engine_quit)(self->engine);
  return NULL;
}

static bool get_buffer(napi_env env, napi_callback_info info, void **data, size_t *len) {
  napi_value buffer;
  return get_arguments(env, info, 1, &buffer) &&
         napi_get_buffer_info(env, buffer, data, len) == napi_ok;
}

static napi_value take_text(napi_env env, char *text) {
  napi_value string = NULL;
  if (!text) return fail(env, ABX_ENOMEM);
  napi_create_string_utf8(env, text, NAPI_AUTO_LENGTH, &string);
  abx_free(text);
  return string;
}

/* escape(buffer) */
static napi_value escape(napi_env env, napi_callback_info info) {
  void *data;
  size_t len;
  if (!get_buffer(env, info, &data, &len)) return fail(env, ABX_EINVAL);
  return take_text(env, abx_escape(len ? data : "", len));
}

/* methods(), as JSON */
static napi_value methods(napi_env env, napi_callback_info info) {
  (void)info;
  abx_value *all = abx_methods();
  char *json = abx_value_to_json(all, false);
  abx_value_free(all);
  return take_text(env, json);
}

/* forkInherits(a buffer of JSON) */
static napi_value fork_inherits(napi_env env, napi_callback_info info) {
  void *json;
  size_t len;
  if (!get_buffer(env, info, &json, &len)) return fail(env, ABX_EINVAL);
  abx_value *options = abx_value_from_json(json, len);
  char *problem;
  int rc = abx_fork_inherits(options, &problem);
  napi_value inherits = NULL;
  if (rc < 0)
    napi_throw_error(env, abx_error_name(rc), problem ? problem : abx_strerror(rc));
  else
    napi_get_boolean(env, rc, &inherits);
  abx_free(problem);
  abx_value_free(options);
  return inherits;
}

NAPI_MODULE_INIT() {
  napi_value version;
  if (napi_create_string_utf8(env, abx_version(), NAPI_AUTO_LENGTH, &version) != napi_ok)
    return NULL;
  const napi_property_descriptor members[] = {
      {"create", .method = create},        {"post", .method = post},
      {"keepAlive", .method = keep_alive}, {"quit", .method = quit},
      {"escape", .method = escape},        {"version", .value = version},
      {"methods", .method = methods},      {"forkInherits", .method = fork_inherits},
  };
  napi_define_properties(env, exports, sizeof members / sizeof *members, members);
  return exports;
}
