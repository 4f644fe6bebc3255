/* Checks abx_box_run() and a box's removals in a real box. Prints nothing unless a check fails. */
#include <agentbox.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) ((condition) ? (void)0 : failed(__LINE__, #condition))

static _Noreturn void failed(int line, const char *condition) {
  fprintf(stderr, "line %d: %s\n", line, condition);
  exit(1);
}

static abx_run_result result = ABX_RUN_RESULT_INIT;

static int run(abx_box *box, const char *script, const char *json) {
  abx_value *options = abx_value_from_json(json, strlen(json));
  abx_run_result_free(&result);
  int status = abx_box_run(box, (const char *[]){"sh", "-c", script}, 3, options, &result);
  abx_value_free(options);
  CHECK(status == result.status);
  return status;
}

/* Takes what a call that gave `*op` returned, and gives the length of its result. */
static size_t count(int rc, abx_op **op) {
  CHECK(rc == 0 && abx_op_wait(*op) == 0);
  size_t length = abx_value_count(abx_op_result(*op));
  abx_op_free(*op);
  return length;
}

static void check_endings(abx_box *box) {
  CHECK(run(box, "cat; echo oh >&2; exit 3", "{\"stdin\": \"a\\u0000b\"}") == 3);
  CHECK(result.ended == ABX_ENDED_EXIT && !*result.error && strcmp(result.err, "oh\n") == 0);
  CHECK(result.out_len == 3 && memcmp(result.out, "a\0b", 4) == 0);
  CHECK(run(box, "cat", "{\"stdin\": \"\"}") == 0);
  CHECK(run(box, "kill -9 $$", "{}") == 137);
  CHECK(result.ended == ABX_ENDED_SIGNAL && result.signal_number == 9);
  CHECK(run(box, "sleep 600", "{\"timeout_ms\": 50}") == 124);
  CHECK(result.ended == ABX_ENDED_DEADLINE);
  CHECK(run(box, "true", "{\"cdw\": \"/\"}") == ABX_EINVAL);
  CHECK(result.ended == ABX_ENDED_FAILED && strstr(result.error, "did you mean 'cwd'"));
  CHECK(run(box, "cat", "{\"stdin\": true}") == ABX_EINVAL);
  CHECK(abx_box_run(box, (const char *[]){"absent"}, 1, NULL, NULL) == 127);
}

static void check_sizes(abx_box *box) {
  const char *argv[] = {"true"};
  struct {
    abx_run_result known;
    int later;
  } newer = {ABX_RUN_RESULT_INIT, 7};
  newer.known.size = sizeof newer;
  CHECK(abx_box_run(box, argv, 1, NULL, &newer.known) == 0);
  abx_run_result_free(&newer.known);
  CHECK(newer.known.size == sizeof newer && newer.later == 7);
  abx_run_result zeroed = {0};
  CHECK(abx_box_run(box, argv, 1, NULL, &zeroed) == ABX_EINVAL && zeroed.status == ABX_EINVAL);
}

int main(void) {
  abx_ctx *ctx;
  abx_config *config;
  abx_box *box;
  abx_op *op;
  CHECK(abx_ctx_new(NULL, NULL, &ctx) == 0 && abx_config_new(&config) == 0);
  CHECK(abx_config_set(config, "image", "busybox") == 0);
  CHECK(abx_box_start(ctx, config, NULL, &box) == 0);
  check_endings(box);
  check_sizes(box);

  char port[32];
  int64_t host_port;
  CHECK(abx_box_add_port(box, "0:80", &op) == 0 && abx_op_wait(op) == 0);
  CHECK(abx_value_get_int(abx_value_at(abx_op_result(op), 0), "host_port", &host_port) == 0);
  abx_op_free(op);
  snprintf(port, sizeof port, "%d:80", (int)host_port);
  CHECK(count(abx_box_remove_port(box, port, &op), &op) == 0);

  count(abx_box_stop(box, &op), &op);
  count(abx_box_snapshot(box, NULL, &op), &op);
  CHECK(count(abx_box_snapshots(box, NULL, &op), &op) == 1);
  CHECK(count(abx_box_remove_snapshot(box, "1", &op), &op) == 0);

  CHECK(run(box, "true", "{}") == ABX_ESTALE);
  abx_box_close(box);
  abx_config_free(config);
  CHECK(abx_ctx_free(ctx) == 0);
  CHECK(strstr(result.error, "not running"));
  abx_run_result_free(&result);
  return 0;
}
