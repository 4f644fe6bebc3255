/* Starts a method for the embedder by its name, and describes the methods that there are. */
#include "api/calls.h"

#include "api/dispatch.h"
#include "box/start_options.h"
#include "core/text.h"
#include "policy/load/load.h"

/* A method that another one carries out, with its argument under another key. It is renamed here,
 * so that a box's owner of an earlier version understands it. */
typedef struct alias {
  const char *name, *shape, *argument, *method, *key;
} alias;

static const alias aliases[] = {
    {"remove_snapshot", "tag:string!", "tag", "snapshots", "remove"},
    {"add_port", "port:string!", "port", "ports", "add"},
    {"remove_port", "port:string!", "port", "ports", "remove"},
    {"remove_image", "name:string!", "name", "images", "remove"},
    {"remove_volume", "name:string! folder:string", "name", "volumes", "remove"},
    {"remove_login", "name:string!", "name", "logins", "remove"},
};

static const alias *find_alias(const char *name) {
  for (size_t i = 0; i < ABX__COUNT(aliases); i++)
    if (strcmp(aliases[i].name, name) == 0) return &aliases[i];
  return NULL;
}

static bool takes_config(const abx__method *method) {
  return abx__starts_with(method->shape, "config:");
}

/* ---- Calling ---- */

static int add_options(json_t *arguments, const json_t *options, abx__error *error) {
  ABX__TRY(abx__json_check_built(options, error));
  if (!arguments) return abx__fail_memory(error);
  if (!json_is_object(options)) return abx__json_check(options, "", error);
  int failed = json_object_update_missing_new(arguments, json_deep_copy(options));
  return failed ? abx__fail_memory(error) : 0;
}

static int rename_argument(const alias *as, json_t *arguments, abx__error *error) {
  ABX__TRY(abx__json_check(arguments, as->shape, error));
  if (json_object_set(arguments, as->key, json_object_get(arguments, as->argument)) < 0)
    return abx__fail_memory(error);
  return json_object_del(arguments, as->argument);
}

int abx__call(abx_ctx *ctx, abx_box *box, const char *method, const abx_value *options,
              json_t *arguments, abx_op **out) {
  const alias *as = find_alias(method);
  if (out) *out = NULL;
  int rc = ctx ? 0 : ABX_EINVAL;
  if (rc == 0 && !out) rc = abx__fail(&ctx->error, ABX_EINVAL, "'out' must not be NULL");
  if (rc == 0 && box && box->closing)
    rc = abx__fail(&ctx->error, ABX_ESTALE, "the box '%s' has been closed", box->name);
  if (rc == 0) rc = add_options(arguments, abx__json_of(options), &ctx->error);
  if (rc == 0 && as) rc = rename_argument(as, arguments, &ctx->error);
  if (rc < 0 || !ctx || !out) {
    json_decref(arguments);
    return rc;
  }
  ABX__TRY(abx__dispatch(ctx, box, as ? as->method : method, arguments, out));
  (*out)->is_public = true;
  ctx->user_handles++;
  return 0;
}

/* Obeys `no_input`. Ending the input in place of a refusal would empty the file of a `write`. */
static int call_with_input_check(abx_box *box, const abx__method *method, const char *name,
                                 const abx_value *options, abx_op **out) {
  const json_t *given = abx__json_of(options);
  if (abx__json_bool(given, "no_input") && (method->needs_input || abx__json_bool(given, "stdin")))
    return abx__fail(&box->ctx->error, ABX_EINVAL,
                     "'%s' would wait for input, which a call by name cannot give; use the "
                     "function that writes a file or feeds a command",
                     name);
  abx_value *rest = abx_value_copy(options);
  json_object_del(abx__json_of(rest), "no_input");
  int rc = abx__call(box->ctx, box, name, rest, json_object(), out);
  abx_value_free(rest);
  return rc;
}

static int call_by_name(abx_ctx *ctx, abx_box *box, const char *name, const abx_config *config,
                        const abx_value *options, abx_op **out) {
  if (out) *out = NULL;
  if (!ctx) return ABX_EINVAL;
  abx__error *error = &ctx->error;
  if (!name) return abx__fail(error, ABX_EINVAL, "the method's name is NULL");
  const alias *as = find_alias(name);
  const abx__method *method = abx__method_find(as ? as->method : name);
  if (!method || method->is_internal || method->answers_at_once)
    return abx__fail(error, ABX_ENOTSUP, "there is no method '%s' to call by name",
                     ABX__SHOWN(name));
  if ((method->needs == ABX__NEEDS_NO_BOX) != !box)
    return abx__fail(error, ABX_EINVAL, "'%s' %s", name,
                     box ? "is not a method of a box" : "is a method of a box");
  if (takes_config(method) != (config != NULL))
    return abx__fail(error, ABX_EINVAL, "'%s' %s configuration", name,
                     config ? "takes no" : "needs a");
  if (box && json_is_boolean(json_object_get(abx__json_of(options), "no_input")))
    return call_with_input_check(box, method, name, options, out);
  ABX__TRY(abx__config_check_built(config, error));
  json_t *arguments =
      config ? json_pack("{so}", "config", json_deep_copy(abx__config_document(config)))
             : json_object();
  return abx__call(ctx, box, name, options, arguments, out);
}

int32_t abx_call(abx_ctx *ctx, const char *method, const abx_config *config,
                 const abx_value *options, abx_op **out) {
  return call_by_name(ctx, NULL, method, config, options, out);
}

int32_t abx_box_call(abx_box *box, const char *method, const abx_value *options, abx_op **out) {
  return call_by_name(box ? box->ctx : NULL, box, method, NULL, options, out);
}

/* ---- Describing ---- */

/* A failure marks `all` as a failed value. */
static void describe(abx_value *all, const char *name, const char *shape, bool on_box, bool config,
                     bool operation) {
  abx__shape keys;
  abx__shape_parse(shape, &keys);
  abx_value *entry = abx_value_map(), *options = abx_value_map(), *required = abx_value_list();
  for (size_t i = 0; i < keys.count; i++) {
    if (config && strcmp(keys.names[i], "config") == 0) continue;
    size_t len = strcspn(keys.types[i], "!");
    abx_value_set_bytes(options, keys.names[i], keys.types[i], len);
    if (keys.types[i][len]) abx_value_append_string(required, keys.names[i]);
  }
  abx_value_set_string(entry, "on", on_box ? "box" : "context");
  abx_value_set_bool(entry, "config", config);
  abx_value_set_bool(entry, "operation", operation);
  abx_value_set(entry, "options", options);
  abx_value_set(entry, "required", required);
  abx_value_set(all, name, entry);
}

abx_value *abx_methods(void) {
  abx_value *all = abx_value_map();
  describe(all, "start", ABX__START_SHAPE, false, true, false);
  describe(all, "fork", ABX__FORK_SHAPE, true, true, false);
  const abx__method *method;
  for (size_t i = 0; (method = abx__method_at(i)); i++) {
    if (method->is_internal) continue;
    bool on_box = method->needs != ABX__NEEDS_NO_BOX;
    describe(all, method->name, method->shape, on_box, takes_config(method),
             !method->answers_at_once);
    for (const alias *as = aliases; as < aliases + ABX__COUNT(aliases); as++)
      if (strcmp(as->method, method->name) == 0)
        describe(all, as->name, as->shape, on_box, false, true);
  }
  return all;
}
