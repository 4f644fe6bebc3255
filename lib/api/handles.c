/* Implements the public functions that give a box's handle: start, fork and open. */
#include "api/dispatch.h"
#include "box/handle.h"
#include "box/record.h"
#include "box/snapshot/fork.h"
#include "box/start_options.h"
#include "policy/load/load.h"

static int clear_out(abx_ctx *ctx, abx_box **out) {
  if (out) *out = NULL;
  if (ctx && out) return 0;
  abx__fail(ctx ? &ctx->error : NULL, ABX_EINVAL, "'out' must not be NULL");
  return ABX_EINVAL;
}

/* `source` is NULL unless the origin is ABX__FORKED. */
static int launch(abx_ctx *ctx, abx__origin origin, abx_box *source, const json_t *config,
                  const json_t *options, abx_box **out) {
  abx_box *box = abx__box_new(ctx, &abx__box_wiring, origin, config, options);
  if (!box) return abx__fail_memory(&ctx->error);
  int rc = source ? abx__fork_plan(box, source, &ctx->error) : 0;
  if (rc == 0) rc = abx__box_launch(box, &ctx->error);
  if (rc < 0) {
    abx__fork_free(box);
    abx__box_free(box);
    return rc;
  }
  if (source) abx__fork_begin(box, source);
  *out = box;
  return 0;
}

static int start(abx_ctx *ctx, abx_box *source, const abx_config *config, const abx_value *options,
                 abx_box **out) {
  ABX__TRY(clear_out(ctx, out));
  abx__error *error = &ctx->error;
  if (source && source->closing)
    return abx__fail(error, ABX_ESTALE, "the box '%s' has been closed", source->name);
  ABX__TRY(abx__config_check_built(config, error));
  ABX__TRY(
      abx__json_check(abx__json_of(options), source ? ABX__FORK_SHAPE : ABX__START_SHAPE, error));
  const char *name = abx__json_string(abx__json_of(options), "name");
  if (name) ABX__TRY(abx__name_check(name, error));
  if (!name && !config && !source)
    return abx__fail(error, ABX_EINVAL, "give a configuration or a name");
  return launch(ctx, source ? ABX__FORKED : ABX__STARTED, source,
                config ? abx__config_document(config) : NULL, abx__json_of(options), out);
}

int32_t abx_box_start(abx_ctx *ctx, const abx_config *config, const abx_value *options,
                      abx_box **out) {
  return start(ctx, NULL, config, options, out);
}

int32_t abx_box_fork(abx_box *box, const abx_config *config, const abx_value *options,
                     abx_box **out) {
  return start(box ? box->ctx : NULL, box, config, options, out);
}

int32_t abx_box_open(abx_ctx *ctx, const char *name, abx_box **out) {
  ABX__TRY(clear_out(ctx, out));
  ABX__TRY(abx__name_check(name ? name : "", &ctx->error));
  json_t *options = json_pack("{ss}", "name", name);
  int rc =
      options ? launch(ctx, ABX__OPENED, NULL, NULL, options, out) : abx__fail_memory(&ctx->error);
  json_decref(options);
  return rc;
}
