/* Uses the library wrongly, and at awkward moments. Prints nothing unless a check fails. */
#include <agentbox.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) ((condition) ? (void)0 : failed(__LINE__, #condition))
#define FAILS(call, code, words) CHECK((call) == (code) && strstr(abx_ctx_error(ctx), words))

static abx_ctx *ctx;
static abx_box *box;
static abx_op *command;
static bool closing, closed;

static _Noreturn void failed(int line, const char *condition) {
  fprintf(stderr, "line %d: %s; %s\n", line, condition, abx_ctx_error(ctx));
  exit(1);
}

static void check_values(void) {
  abx_value *map = abx_value_map(), *list = abx_value_list();
  CHECK(abx_value_set(list, "key", abx_value_int(1)) == ABX_EINVAL);
  CHECK(abx_value_set(map, "\xff", abx_value_int(1)) == ABX_EINVAL);
  CHECK(abx_value_set(map, NULL, abx_value_null()) == ABX_EINVAL);
  CHECK(abx_value_append(map, abx_value_int(1)) == ABX_EINVAL);
  CHECK(abx_value_append(list, abx_value_float(NAN)) < 0);
  CHECK(abx_value_append(list, abx_value_bytes(NULL, 1)) < 0);
  CHECK(!abx_value_at(list, SIZE_MAX) && !abx_value_next_key(map, "absent"));
  CHECK(!abx_value_count(map) && !abx_value_count(list));
  CHECK(abx_value_error(map) && abx_value_error(list));
  CHECK(strcmp(abx_error_name(ABX_EUNSAVED), "EUNSAVED") == 0);
  CHECK(!*abx_error_name(INT32_MIN) && !*abx_error_name(1) && *abx_strerror(INT32_MIN));
  abx_value_free(map);
  abx_value_free(list);
}

static void check_arguments(void) {
  abx_op *op;
  abx_value *misspelt = abx_value_from_json("{\"timeout\": 1}", 14), *number = abx_value_int(1);
  FAILS(abx_box_exec(box, NULL, 0, misspelt, &op), ABX_EINVAL, "'timeout'");
  FAILS(abx_box_exec(box, NULL, 0, number, &op), ABX_EINVAL, "a map");
  FAILS(abx_box_exec(box, (const char *[]){"echo", NULL}, 2, NULL, &op), ABX_EINVAL, "'argv'");
  FAILS(abx_box_start(ctx, NULL, NULL, NULL), ABX_EINVAL, "'out'");
  FAILS(abx_op_write(command, NULL, 1), ABX_EINVAL, "NULL");
  FAILS(abx_op_signal(command, -1), ABX_EINVAL, "signal");
  CHECK(!op);
  abx_value_free(misspelt);
  abx_value_free(number);
}

static void free_itself(const abx_event *event, void *user) {
  abx_op **op = user;
  CHECK(*op && event->kind == ABX_EVENT_STDOUT);
  FAILS(abx_op_wait(*op), ABX_EBUSY, "callback");
  FAILS(abx_ctx_run(ctx, 0), ABX_EBUSY, "callback");
  FAILS(abx_ctx_free(ctx), ABX_EBUSY, "callback");
  abx_op_free(*op);
  *op = NULL;
}

/* Closes the box at its first question, and then tries the handle at every event that is left. */
static void close_at_question(const abx_event *event, void *user) {
  (void)user;
  CHECK(!closed);
  closing |= event->kind == ABX_EVENT_QUESTION;
  closed = event->kind == ABX_EVENT_CLOSED;
  if (!closing) return;
  abx_op *op;
  abx_box_close(box);
  FAILS(abx_box_decide(box, event->id, ABX_ALLOW, NULL), ABX_ESTALE, "closed");
  FAILS(abx_box_exec(box, NULL, 0, NULL, &op), ABX_ESTALE, "closed");
  abx_box *fork;
  FAILS(abx_box_fork(box, NULL, NULL, &fork), ABX_ESTALE, "closed");
  CHECK(*abx_box_name(box));
}

int main(void) {
  abx_config *config;
  check_values();
  CHECK(abx_ctx_new(NULL, NULL, &ctx) == 0 && abx_config_new(&config) == 0);
  CHECK(abx_config_add_hook(config, "on_anything") == ABX_EINVAL);
  FAILS(abx_box_start(ctx, config, NULL, &box), ABX_EINVAL, "incomplete");
  abx_config_free(config);
  CHECK(abx_config_new(&config) == 0);
  CHECK(abx_config_add_hook(config, "on_dns") == 0);
  CHECK(abx_config_set(config, "image", "busybox") == 0);
  CHECK(abx_box_start(ctx, config, NULL, &box) == 0);
  abx_config_free(config);
  abx_box_listen(box, close_at_question, NULL);

  CHECK(abx_box_exec(box, (const char *[]){"yes"}, 1, NULL, &command) == 0);
  check_arguments();
  abx_op_listen(command, free_itself, &command);
  CHECK(abx_op_wait(command) == ABX_ECANCELED && !command);

  CHECK(abx_box_exec(box, (const char *[]){"wget", "http://docs.test/"}, 2, NULL, &command) == 0);
  while (!closed) CHECK(abx_ctx_run(ctx, -1) == 0);
  abx_op_wait(command); /* it outlives the handle */
  FAILS(abx_op_write(command, "late", 4), ABX_ESTALE, "ended");
  FAILS(abx_ctx_free(ctx), ABX_EBUSY, "still open");
  abx_op_free(command);
  CHECK(abx_ctx_free(ctx) == 0);
  return 0;
}
