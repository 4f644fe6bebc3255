/* Reads a command's exit status, and implements the call that runs a command and waits for it. */
#include <stdlib.h>

#include "box/box.h"

/* The struct as it was first released, which is the least that a caller can have. */
enum { FIRST_RESULT_SIZE = offsetof(abx_run_result, storage) + sizeof(void *) };

static uint32_t ending_of(const abx_op *op) {
  static const char *const names[] = {[ABX_ENDED_EXIT] = "exit",
                                      [ABX_ENDED_SIGNAL] = "signal",
                                      [ABX_ENDED_DEADLINE] = "deadline",
                                      [ABX_ENDED_NOT_STARTED] = "not_started"};
  const char *ended = abx__json_string_or_empty(abx__json_of(abx_op_result(op)), "ended");
  for (uint32_t i = ABX_ENDED_EXIT; i < ABX__COUNT(names); i++)
    if (strcmp(names[i], ended) == 0) return i;
  return ABX_ENDED_FAILED;
}

int32_t abx_op_exit_status(const abx_op *op) {
  ABX__TRY(abx_op_status(op));
  int64_t status = abx__json_int(abx__json_of(abx_op_result(op)), "status", -1);
  return status >= 0 && status <= UINT8_MAX ? (int32_t)status : ABX_EINVAL;
}

/* `*op` may be set after a failure too. */
static int run(abx_box *box, const char *const *argv, size_t argc, const abx_value *options,
               abx_op **op) {
  const abx_value *given = abx_value_get(options, "stdin");
  size_t len;
  const char *input = abx_value_as_string(given, &len);
  if (given && !input) return abx__fail(&box->ctx->error, ABX_EINVAL, "'stdin' must be a string");
  abx_value *changed = input ? abx_value_copy(options) : NULL;
  if (input) abx_value_set_bool(changed, "stdin", true);
  int rc = abx_box_exec(box, argv, argc, input ? changed : options, op);
  abx_value_free(changed);
  if (rc == 0 && input) rc = abx_op_write(*op, input, len);
  if (rc == 0 && input) rc = abx_op_end_input(*op);
  if (rc == 0) rc = abx_op_wait(*op);
  return rc < 0 ? rc : abx_op_exit_status(*op);
}

static const char *store(char **at, const char *data, size_t len) {
  char *copy = memcpy(*at, data, len + 1);
  *at += len + 1;
  return copy;
}

static int fill(abx_run_result *result, int status, const abx_op *op, abx_ctx *ctx) {
  const json_t *ending = abx__json_of(abx_op_result(op));
  const char *error = status < 0 ? abx_ctx_error(ctx) : abx__json_string_or_empty(ending, "error");
  size_t out_len, err_len;
  const char *out = abx_op_output(op, ABX_EVENT_STDOUT, &out_len);
  const char *err = abx_op_output(op, ABX_EVENT_STDERR, &err_len);
  char *at = result->storage = malloc(out_len + err_len + strlen(error) + 3);
  if (!at) return abx__fail_memory(&ctx->error);
  result->ended = ending_of(op);
  result->signal_number = (int32_t)abx__json_int(ending, "signal", 0);
  result->out = store(&at, out, out_len);
  result->out_len = out_len;
  result->err = store(&at, err, err_len);
  result->err_len = err_len;
  result->error = store(&at, error, strlen(error));
  return status;
}

static void reset(abx_run_result *result) {
  abx_run_result empty = ABX_RUN_RESULT_INIT;
  empty.size = result->size;
  memcpy(result, &empty, ABX__MIN(result->size, sizeof empty));
}

int32_t abx_box_run(abx_box *box, const char *const *argv, size_t argc, const abx_value *options,
                    abx_run_result *result) {
  /* A callback may close the box during the wait. */
  abx_ctx *ctx = box ? box->ctx : NULL;
  if (result && result->size < FIRST_RESULT_SIZE) {
    /* Every version of the struct has this field, and a zeroed one would read as success. */
    result->status = ABX_EINVAL;
    return abx__fail(ctx ? &ctx->error : NULL, ABX_EINVAL,
                     "begin the result with ABX_RUN_RESULT_INIT");
  }
  abx_op *op = NULL;
  int status = box ? run(box, argv, argc, options, &op) : ABX_EINVAL;
  if (result) {
    reset(result);
    result->status = status = ctx ? fill(result, status, op, ctx) : status;
    if (!result->storage) result->error = abx_strerror(status);
  }
  abx_op_free(op);
  return status;
}

void abx_run_result_free(abx_run_result *result) {
  if (!result || result->size < FIRST_RESULT_SIZE) return;
  free(result->storage);
  reset(result);
}
