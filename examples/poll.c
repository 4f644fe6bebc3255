/* Pipes its input through a command in a box, from a poll() loop of its own with no libuv.
 *
 *   poll COMMAND [ARGS...]
 *
 * Build it with: cc poll.c $(pkg-config --cflags --libs agentbox) */
#include <agentbox.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

enum { FAILED = 125 };

typedef struct input {
  char bytes[65536];
  size_t len; /* read, and not yet taken by the command */
  bool ended;
} input;

static void on_event(const abx_event *event, void *user) {
  (void)user;
  if (event->kind != ABX_EVENT_STDOUT && event->kind != ABX_EVENT_STDERR) return;
  FILE *to = event->kind == ABX_EVENT_STDOUT ? stdout : stderr;
  fwrite(event->data, 1, event->len, to);
  fflush(to);
}

static void read_input(input *in, abx_op *op) {
  ssize_t count = read(STDIN_FILENO, in->bytes, sizeof in->bytes);
  in->len = count > 0 ? (size_t)count : 0;
  in->ended = count <= 0;
  if (count == 0) abx_op_end_input(op);
  if (count < 0) abx_op_cancel(op); /* a part must not pass for the whole */
}

static void run_loop(abx_ctx *ctx, abx_op *op) {
  static input in;
  while (abx_op_status(op) == ABX_EAGAIN) {
    /* While the command takes no more, our own input is left alone. */
    if (in.len && abx_op_write(op, in.bytes, in.len) != ABX_EAGAIN) in.len = 0;
    struct pollfd watched[] = {{.fd = abx_ctx_fd(ctx), .events = POLLIN},
                               {.fd = in.len || in.ended ? -1 : STDIN_FILENO, .events = POLLIN}};
    /* The timeout is asked for last, since any call above may have shortened it. */
    if (poll(watched, 2, (int)abx_ctx_timeout(ctx)) > 0 && watched[1].revents) read_input(&in, op);
    abx_ctx_run(ctx, 0);
  }
}

int main(int argc, char **argv) {
  abx_ctx *ctx;
  if (argc < 2 || abx_ctx_new(NULL, NULL, &ctx) < 0) {
    fputs(argc < 2 ? "usage: poll COMMAND [ARGS...]\n" : "poll: cannot make a context\n", stderr);
    return FAILED;
  }
  abx_config *config = NULL;
  abx_box *box = NULL;
  abx_op *op = NULL;
  abx_value *options = abx_value_map();
  int32_t rc = abx_value_set_bool(options, "stdin", 1);
  if (rc >= 0) rc = abx_config_new(&config);
  if (rc >= 0) rc = abx_config_set(config, "image", "busybox");
  if (rc >= 0) rc = abx_box_start(ctx, config, NULL, &box);
  if (rc >= 0) rc = abx_box_exec(box, (const char **)argv + 1, (size_t)argc - 1, options, &op);
  if (rc >= 0) rc = abx_op_listen(op, on_event, NULL);
  if (rc >= 0) {
    run_loop(ctx, op);
    rc = abx_op_exit_status(op);
  }

  const char *why = op ? abx_op_error(op) : abx_ctx_error(ctx);
  if (rc < 0) fprintf(stderr, "poll: %s\n", *why ? why : abx_strerror(rc));
  abx_op_free(op);
  abx_box_close(box);
  abx_config_free(config);
  abx_value_free(options);
  abx_ctx_free(ctx); /* waits until the box has gone */
  return rc < 0 ? FAILED : rc;
}
