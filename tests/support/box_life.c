/* Takes one box from its start to its removal through the public API. */
#include "support/box_life.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* `rc` is that of the call which was to fill `*op`. Gives 1 for a failure, which must have words.
 */
static int settle(abx_ctx *ctx, int32_t rc, abx_op **op) {
  if (rc == 0) rc = abx_op_wait(*op);
  if (rc < 0 && !abx_ctx_error(ctx)[0]) abort();
  if (rc < 0 && getenv("BOX_LIFE_VERBOSE")) fprintf(stderr, "%s\n", abx_ctx_error(ctx));
  abx_op_free(*op);
  *op = NULL;
  return rc < 0;
}

static int32_t write_file(abx_box *box, abx_op **op) {
  int32_t rc = abx_box_write(box, "written", NULL, op);
  if (rc == 0) rc = abx_op_write(*op, "written\n", 8);
  return rc == 0 ? abx_op_end_input(*op) : rc;
}

static int32_t begin(int step, abx_ctx *ctx, abx_box *box, const char *script, abx_op **op) {
  const char *text = step == LIFE_UNDO ? "{\"folder\":\".\"}" : "{\"force\":true}";
  abx_value *options = abx_value_from_json(text, strlen(text));
  const char *argv[] = {"sh", "-c", script};
  int32_t rc = step == LIFE_READY     ? abx_box_ready(box, op)
               : step == LIFE_EXEC    ? abx_box_exec(box, argv, 3, NULL, op)
               : step == LIFE_WRITE   ? write_file(box, op)
               : step == LIFE_READ    ? abx_box_read(box, "written", NULL, op)
               : step == LIFE_ALLOW   ? abx_box_allow(box, "later.test", NULL, op)
               : step == LIFE_CHANGES ? abx_box_changes(box, NULL, op)
               : step == LIFE_PATCH   ? abx_box_patch(box, NULL, op)
               : step == LIFE_EXPORT  ? abx_box_export(box, NULL, op)
               : step == LIFE_UNDO    ? abx_undo(ctx, options, op)
               : step == LIFE_STOP    ? abx_box_stop(box, op)
               : step == LIFE_LIST    ? abx_list(ctx, NULL, op)
                                      : abx_box_remove(box, options, op);
  abx_value_free(options);
  return rc;
}

static int use_box(abx_ctx *ctx, abx_box *box, const char *script, life_guide next) {
  int failed = 0;
  for (int step = 0; step < LIFE_STEPS;) {
    abx_op *op = NULL;
    int failure = settle(ctx, begin(step, ctx, box, script, &op), &op);
    failed += failure;
    step = next ? next(step, failure ? abx_ctx_error(ctx) : NULL) : step + 1;
  }
  return failed;
}

int box_life(abx_ctx *ctx, const char *policy, const char *script, life_guide next) {
  abx_config *config = NULL;
  abx_box *box = NULL;
  int32_t rc = abx_config_new(&config);
  if (rc == 0) rc = abx_config_add_lua(config, "policy", policy, strlen(policy));
  if (rc == 0) rc = abx_box_start(ctx, config, NULL, &box);
  abx_config_free(config);
  int failed = rc < 0 ? 1 : use_box(ctx, box, script, next);
  abx_box_close(box);
  return failed;
}

int count_descriptors(void) {
  int count = 0;
  DIR *folder = opendir("/proc/self/fd");
  if (!folder) abort();
  while (readdir(folder)) count++;
  closedir(folder);
  return count;
}
