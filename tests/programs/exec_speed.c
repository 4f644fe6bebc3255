/* exec_speed BOX COUNT COMMAND...: runs a command in a running box, and prints its mean seconds. */
#include <agentbox.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static abx_ctx *ctx;

static void check(int32_t status) {
  if (status >= 0) return;
  fprintf(stderr, "%s: %s\n", abx_strerror(status), abx_ctx_error(ctx));
  exit(1);
}

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(int argc, const char **argv) {
  abx_box *box;
  long count = argc > 3 ? strtol(argv[2], NULL, 10) : 0;
  if (count < 1) return fprintf(stderr, "usage: exec_speed BOX COUNT COMMAND...\n"), 2;
  check(abx_ctx_new(NULL, NULL, &ctx));
  check(abx_box_open(ctx, argv[1], &box));
  double start = seconds();
  for (long i = 0; i < count; i++) {
    abx_op *op;
    check(abx_box_exec(box, argv + 3, (size_t)argc - 3, NULL, &op));
    check(abx_op_wait(op));
    if (abx_value_as_int(abx_value_get(abx_op_result(op), "status")) != 0)
      return fprintf(stderr, "%s failed\n", argv[3]), 1;
    abx_op_free(op);
  }
  printf("%f\n", (seconds() - start) / (double)count);
  abx_box_close(box);
  check(abx_ctx_free(ctx));
  return 0;
}
