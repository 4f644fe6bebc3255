/* Runs the C API's side of tests/bench/bench_bindings.py. */
#include <agentbox.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static abx_ctx *ctx;

static void check(int32_t status) {
  if (status >= 0) return;
  fprintf(stderr, "%s: %s\n", abx_strerror(status), abx_ctx_error(ctx));
  exit(1);
}

static abx_box *start(void) {
  abx_config *config;
  abx_box *box;
  check(abx_config_new(&config));
  check(abx_config_set(config, "image", "busybox"));
  check(abx_box_start(ctx, config, NULL, &box));
  abx_config_free(config);
  return box;
}

static void run(abx_box *box) {
  abx_op *op;
  check(abx_box_exec(box, (const char *[]){"true"}, 1, NULL, &op));
  check(abx_op_wait(op));
  if (abx_value_as_int(abx_value_get(abx_op_result(op), "status")) != 0) exit(1);
  abx_op_free(op);
}

static void note_closed(const abx_event *event, void *closed) {
  if (event->kind == ABX_EVENT_CLOSED) *(bool *)closed = true;
}

static void cycle(void) {
  bool closed = false;
  abx_box *box = start();
  abx_box_listen(box, note_closed, &closed);
  run(box);
  abx_box_close(box);
  while (!closed) check(abx_ctx_run(ctx, -1));
}

int main(void) {
  abx_box *kept = NULL;
  char line[64];
  check(abx_ctx_new(NULL, NULL, &ctx));
  while (fgets(line, sizeof line, stdin)) {
    bool cycles = strncmp(line, "cycle", 5) == 0;
    if (!cycles && !kept) kept = start();
    for (long left = strtol(line + strcspn(line, " "), NULL, 10); left > 0; left--) {
      if (cycles)
        cycle();
      else
        run(kept);
    }
    puts("ok");
    fflush(stdout);
  }
  abx_box_close(kept);
  check(abx_ctx_free(ctx));
  return 0;
}
