/* Takes a policy's questions to the embedder, and the answers back. */
#include <stdlib.h>

#include "box/control/question_locks.h"
#include "box/parts/git_remotes.h"
#include "box/parts/parts.h"
#include "box/parts/rules.h"
#include "policy/load/layer.h"
#include "policy/owner.h"

enum { HOOK_TIMEOUT_MS = 60 * 1000, ASK_TIMEOUT_MS = 120 * 1000 };

static bool send_question(void *user, uint64_t id, json_t *question, bool everyone) {
  if (!everyone) return abx__box_emit_to_owner(user, ABX_EVENT_QUESTION, id, question);
  abx__question_lock(user, id);
  abx__box_emit(user, ABX_EVENT_QUESTION, id, question);
  return true;
}

static void send_gone(void *user, uint64_t id, bool everyone) {
  if (everyone) abx__question_unlock(user, id);
  if (everyone)
    abx__box_emit(user, ABX_EVENT_QUESTION_GONE, id, NULL);
  else
    abx__box_emit_to_owner(user, ABX_EVENT_QUESTION_GONE, id, NULL);
}

static void log_print(void *user, json_t *line) {
  const abx_box *box = user;
  json_object_set_new(line, "event", json_string("print"));
  abx__audit_write(box->audit, "policy", line);
}

static void set_owner(abx__policy *policy, const abx__policy_owner *owner) {
  for (; policy; policy = abx__policy_of_setup(policy)) abx__policy_set_owner(policy, owner);
}

static int start_learning(abx_box *box, abx__error *error) {
  if (box->settings.offline)
    return abx__fail(error, ABX_EPOLICY, "the box is offline, so there is nothing to learn");
  abx__policy_learn(box->policy);
  abx__audit_write(box->audit, "policy", json_pack("{ss}", "event", "learn"));
  abx__box_notice(box, "learn",
                  "WARNING: LEARNING. This box can reach EVERY public host that no rule names, and "
                  "send it whatever the box holds. Run only what you trust");
  return 0;
}

static int open_questions(abx_box *box, abx__error *error) {
  set_owner(box->policy,
            &(abx__policy_owner){send_question, send_gone, log_print, box, HOOK_TIMEOUT_MS,
                                 ASK_TIMEOUT_MS, abx__box_note_git_access});
  if (box->options.sync && box->settings.untrusted)
    return abx__fail(error, ABX_EPOLICY,
                     "an untrusted box's changes are discarded, so it cannot sync");
  return box->options.learn ? start_learning(box, error) : 0;
}

static void close_questions(abx_box *box) {
  set_owner(box->policy, NULL);
  abx__question_locks_close(box);
}

static void list_questions(abx_op *op) {
  abx__op_finish(op, op->box->policy ? abx__policy_questions(op->box->policy) : json_array());
}

static bool has_questions(abx_op *op) {
  if (!op->box->policy) abx__op_fail(op, ABX_ESTALE, "this box has no questions");
  return op->box->policy != NULL;
}

static void decide(abx_op *op) {
  if (!has_questions(op)) return;
  abx__error error;
  int64_t verdict = abx__json_int(op->options, "verdict", ABX_DENY);
  int rc =
      abx__policy_decide(op->box->policy, (uint64_t)abx__json_int(op->options, "question", 0),
                         (uint32_t)ABX__MIN((uint64_t)verdict, UINT32_MAX), op->options, &error);
  abx__op_conclude(op, rc < 0 ? &error : NULL);
}

typedef struct body_request {
  abx__body_reader reader;
  abx_op *op;
} body_request;

static void body_ready(abx__body_reader *reader, const void *data, size_t len, bool whole) {
  abx_op *op = ABX__OWNER(reader, body_request, reader)->op;
  free(op->state);
  if (!data) {
    abx__op_fail(op, ABX_ESTALE, "the question ended before its body came");
    return;
  }
  if (len) abx__op_output(op, ABX_EVENT_STDOUT, data, len);
  abx__op_finish(op, json_pack("{sb}", "whole", whole));
}

static void cancel_body(abx_op *op) {
  body_request *request = op->state;
  abx__list_remove(&request->reader.node);
  free(request);
  abx__op_fail(op, ABX_ECANCELED, "cancelled");
}

static void question_body(abx_op *op) {
  static const abx__op_handler handler = {.cancel = cancel_body};
  if (!has_questions(op)) return;
  body_request *request = calloc(1, sizeof *request);
  abx__error error;
  int rc = request ? 0 : abx__fail_memory(&error);
  if (request) {
    *request = (body_request){
        {.max = (size_t)abx__json_int(op->options, "max", 0), .ready = body_ready}, op};
    abx__op_handle(op, &handler, request);
    rc = abx__policy_read_body(op->box->policy, (uint64_t)abx__json_int(op->options, "question", 0),
                               &request->reader, &error);
  }
  if (rc == 0) return;
  free(request);
  abx__op_conclude(op, &error);
}

const abx__method abx__questions_methods[] = {
    {"decide", "question:int! verdict:int! reason:bytes set_headers:map respond:map read_only:bool",
     ABX__NEEDS_NOTHING, decide, .answers_at_once = true},
    {"questions", "", ABX__NEEDS_NOTHING, list_questions},
    {"question_body", "question:int! max:int!", ABX__NEEDS_NOTHING, question_body},
    {"allow", "rule:string! save:bool setup:bool read_only:bool", ABX__NEEDS_NOTHING,
     abx__method_add_rule},
    {"deny", "rule:string! save:bool setup:bool", ABX__NEEDS_NOTHING, abx__method_add_rule},
    {0},
};

const abx__part abx__questions_part = {.open = open_questions, .close = close_questions};
