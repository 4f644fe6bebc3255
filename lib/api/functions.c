/* Implements the public functions that start a method, by putting their arguments among its
 * options. */
#include "api/calls.h"
#include "box/control/question_locks.h"

static int32_t start_on(abx_box *box, const char *method, const abx_value *options,
                        json_t *arguments, abx_op **out) {
  return abx__call(box ? box->ctx : NULL, box, method, options, arguments, out);
}

/* A NULL string becomes null, which no shape accepts. */
static json_t *argument(const char *name, const char *text) {
  return json_pack("{so}", name, abx__json_text(text));
}

#define BOX_METHOD(name)                                                         \
  int32_t abx_box_##name(abx_box *box, const abx_value *options, abx_op **out) { \
    return start_on(box, #name, options, json_object(), out);                    \
  }
#define PLAIN_BOX_METHOD(name)                             \
  int32_t abx_box_##name(abx_box *box, abx_op **out) {     \
    return start_on(box, #name, NULL, json_object(), out); \
  }
// NOLINTBEGIN(bugprone-macro-parentheses): `key` is a name
#define TEXT_BOX_METHOD(name, key)                                                                \
  int32_t abx_box_##name(abx_box *box, const char *key, const abx_value *options, abx_op **out) { \
    return start_on(box, #name, options, argument(#key, key), out);                               \
  }
// NOLINTEND(bugprone-macro-parentheses)
#define CONTEXT_METHOD(name)                                                 \
  int32_t abx_##name(abx_ctx *ctx, const abx_value *options, abx_op **out) { \
    return abx__call(ctx, NULL, #name, options, json_object(), out);         \
  }
#define NAMED_CONTEXT_METHOD(method)                                         \
  int32_t abx_##method(abx_ctx *ctx, const char *name, abx_op **out) {       \
    return abx__call(ctx, NULL, #method, NULL, argument("name", name), out); \
  }
#define CONFIG_METHOD(name)                                                            \
  int32_t abx_##name(abx_ctx *ctx, const abx_config *config, const abx_value *options, \
                     abx_op **out) {                                                   \
    return abx_call(ctx, #name, config, options, out);                                 \
  }

PLAIN_BOX_METHOD(ready)
PLAIN_BOX_METHOD(inspect)
PLAIN_BOX_METHOD(stop)
PLAIN_BOX_METHOD(questions)
BOX_METHOD(remove)
BOX_METHOD(snapshot)
BOX_METHOD(snapshots)
BOX_METHOD(attach)
BOX_METHOD(ports)
BOX_METHOD(changes)
BOX_METHOD(patch)
BOX_METHOD(content)
BOX_METHOD(export)
BOX_METHOD(export_branch)
BOX_METHOD(refresh)
BOX_METHOD(set_folder)
BOX_METHOD(copy_out)
TEXT_BOX_METHOD(restore, tag)
TEXT_BOX_METHOD(read, path)
TEXT_BOX_METHOD(write, path)
TEXT_BOX_METHOD(allow, rule)
TEXT_BOX_METHOD(deny, rule)
CONTEXT_METHOD(undo)
CONTEXT_METHOD(list)
CONTEXT_METHOD(doctor)
CONTEXT_METHOD(volumes)
CONTEXT_METHOD(logins)
CONTEXT_METHOD(trust)
CONTEXT_METHOD(save_rule)
CONTEXT_METHOD(saved_rules)
CONTEXT_METHOD(approvals)
CONTEXT_METHOD(profiles)
CONTEXT_METHOD(import)
CONTEXT_METHOD(images)
CONTEXT_METHOD(prune)
CONTEXT_METHOD(disk_usage)
CONTEXT_METHOD(audit_logs)
CONTEXT_METHOD(redact)
NAMED_CONTEXT_METHOD(recover)
NAMED_CONTEXT_METHOD(discard)
NAMED_CONTEXT_METHOD(audit_log)
NAMED_CONTEXT_METHOD(remove_image)
NAMED_CONTEXT_METHOD(remove_login)
CONFIG_METHOD(check)
CONFIG_METHOD(build)
CONFIG_METHOD(pull)
CONFIG_METHOD(explain)

int32_t abx_box_exec(abx_box *box, const char *const *argv, size_t argc, const abx_value *options,
                     abx_op **out) {
  json_t *words = json_array();
  for (size_t i = 0; words && i < argc; i++) {
    if (json_array_append_new(words, abx__json_text(argv ? argv[i] : NULL)) == 0) continue;
    json_decref(words);
    words = NULL;
  }
  return start_on(box, "exec", options, json_pack("{so}", "argv", words), out);
}

int32_t abx_box_decide(abx_box *box, uint64_t question, uint32_t verdict,
                       const abx_value *options) {
  abx_op *op;
  if (!box) return ABX_EINVAL;
  bool elsewhere = !box->closing && !abx__box_is_open(box);
  if (elsewhere && !abx__question_waits(box, question))
    return abx__fail(&box->ctx->error, ABX_ESTALE, "the question has been answered, or has ended");
  ABX__TRY(start_on(
      box, "decide", options,
      json_pack("{sI sI}", "question", (json_int_t)question, "verdict", (json_int_t)verdict), &op));
  if (elsewhere) abx__question_answered(box, question);
  int rc = op->error.code; /* known at once, unless another process owns the box */
  if (rc < 0) box->ctx->error = op->error;
  abx__op_detach(op);
  return rc;
}

int32_t abx_box_question_body(abx_box *box, uint64_t question, uint64_t max, abx_op **out) {
  json_t *arguments = json_pack("{sI sI}", "question", (json_int_t)question, "max",
                                (json_int_t)ABX__MIN(max, (uint64_t)INT64_MAX));
  return start_on(box, "question_body", NULL, arguments, out);
}

int32_t abx_box_set_secret(abx_box *box, const char *name, const char *value, abx_op **out) {
  json_t *arguments =
      json_pack("{so so}", "name", abx__json_text(name), "value", abx__json_text(value));
  return start_on(box, "set_secret", NULL, arguments, out);
}

int32_t abx_box_remove_snapshot(abx_box *box, const char *tag, abx_op **out) {
  return start_on(box, "remove_snapshot", NULL, argument("tag", tag), out);
}

int32_t abx_box_add_port(abx_box *box, const char *port, abx_op **out) {
  return start_on(box, "add_port", NULL, argument("port", port), out);
}

int32_t abx_box_remove_port(abx_box *box, const char *port, abx_op **out) {
  return start_on(box, "remove_port", NULL, argument("port", port), out);
}

int32_t abx_remove_volume(abx_ctx *ctx, const char *name, const abx_value *options, abx_op **out) {
  return abx__call(ctx, NULL, "remove_volume", options, argument("name", name), out);
}
