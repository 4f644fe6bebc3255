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

static int write_file(abx_ctx *ctx, abx_box *box) {
  abx_op *op = NULL;
  int32_t rc = abx_box_write(box, "written", NULL, &op);
  if (rc == 0) rc = abx_op_write(op, "written\n", 8);
  if (rc == 0) rc = abx_op_end_input(op);
  return settle(ctx, rc, &op);
}

static int use_box(abx_ctx *ctx, abx_box *box, const char *script) {
  abx_op *op = NULL;
  abx_value *here = abx_value_from_json("{\"folder\":\".\"}", 14);
  abx_value *force = abx_value_from_json("{\"force\":true}", 14);
  int failed = settle(ctx, abx_box_ready(box, &op), &op);
  failed += settle(ctx, abx_box_exec(box, (const char *[]){"sh", "-c", script}, 3, NULL, &op), &op);
  failed += write_file(ctx, box);
  failed += settle(ctx, abx_box_read(box, "written", NULL, &op), &op);
  failed += settle(ctx, abx_box_allow(box, "later.test", NULL, &op), &op);
  failed += settle(ctx, abx_box_changes(box, NULL, &op), &op);
  failed += settle(ctx, abx_box_patch(box, NULL, &op), &op);
  failed += settle(ctx, abx_box_export(box, NULL, &op), &op);
  failed += settle(ctx, abx_undo(ctx, here, &op), &op);
  failed += settle(ctx, abx_box_stop(box, &op), &op);
  failed += settle(ctx, abx_list(ctx, NULL, &op), &op);
  failed += settle(ctx, abx_box_remove(box, force, &op), &op);
  abx_value_free(here);
  abx_value_free(force);
  return failed;
}

int box_life(abx_ctx *ctx, const char *policy, const char *script) {
  abx_config *config = NULL;
  abx_box *box = NULL;
  int32_t rc = abx_config_new(&config);
  if (rc == 0) rc = abx_config_add_lua(config, "policy", policy, strlen(policy));
  if (rc == 0) rc = abx_box_start(ctx, config, NULL, &box);
  abx_config_free(config);
  int failed = rc < 0 ? 1 : use_box(ctx, box, script);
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
