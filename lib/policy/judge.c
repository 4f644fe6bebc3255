/* Combines rules, hooks and answers into one verdict. The order of a verdict: offline; a deny rule;
 * a rule's limits on the body; any hook's deny; any hook's ask; any hook's allow; an allow rule;
 * the default.
 *
 * The rules answer at once, unless one checks the body. Then, or if there are hooks or someone to
 * ask, a trial carries the question through each layer's hook in turn. It stops to wait for a body,
 * the embedder or the user, and is only ever taken up again from the loop. */
#include <stdio.h>
#include <stdlib.h>

#include "core/text.h"
#include "policy/state.h"

enum { MAX_WAITING = 4096, MAX_ASKS = 64, MAX_HELD_BODIES = 128 << 20 };

bool abx__policy_has_hook(const abx__policy *policy, abx__hook hook) {
  return policy->has_hook[hook];
}

static const char *hook_name(const abx__trial *trial) {
  return abx__hook_names[trial->judgement->question.hook];
}

/* As an answer would: the address that a name leads to must still be public. */
static void allow_to_learn(const abx__question *question, abx__verdict *verdict) {
  if (!question->host && abx__address_classify(&question->address) != ABX__ADDRESS_PUBLIC) return;
  abx__verdict_allow(verdict, "learn");
  verdict->granted = ABX__GRANTED;
}

/* Sets the verdict, and `by_rules` to what hooks see. False if nothing may override it. */
static bool apply_rules(const abx__policy *policy, const abx__question *question,
                        abx__verdict *verdict, uint32_t *by_rules) {
  if (question->hook == ABX__ON_RESPONSE || question->hook == ABX__ON_EXPORT) {
    *verdict = (abx__verdict){.allowed = true, .rule = "default", .max_upload = UINT64_MAX};
    *by_rules = ABX_ALLOW;
    return true;
  }
  abx__ruling ruling = abx__rules_judge(&policy->rules, question, verdict);
  if (policy->settings.offline) abx__verdict_deny(verdict, "offline", "the box is offline");
  if (policy->settings.offline || ruling == ABX__FORBIDDEN) return false;
  if (ruling == ABX__UNKNOWN && policy->learns) allow_to_learn(question, verdict);
  bool asks = ruling == ABX__UNKNOWN && policy->settings.asks_by_default;
  /* Resolving grants nothing, so the question is left for the connection. */
  if (question->hook == ABX__ON_DNS && !verdict->allowed && (asks || policy->hook_may_connect))
    abx__verdict_allow(verdict, asks ? "default" : "on_connect");
  *by_rules = verdict->allowed ? ABX_ALLOW : asks ? ABX_ASK : ABX_DENY;
  if (question->hook != ABX__ON_CONNECT || question->host || verdict->to_host || verdict->allowed)
    return true;
  /* No answer could open a local or private address, so nobody is asked. */
  abx__address_kind kind = abx__address_classify(&question->address);
  if (kind != ABX__ADDRESS_PUBLIC) *by_rules = ABX_DENY;
  if (kind == ABX__ADDRESS_LOCAL)
    abx__policy_check_address(policy, question, verdict, &question->address, verdict);
  return true;
}

static void check_bare_address(const abx__policy *policy, abx__judgement *judgement) {
  const abx__question *question = &judgement->question;
  abx__verdict *verdict = &judgement->verdict, refusal;
  if (question->hook == ABX__ON_CONNECT && !question->host && verdict->allowed &&
      !verdict->to_host &&
      !abx__policy_check_address(policy, question, verdict, &question->address, &refusal))
    *verdict = refusal;
}

static abx__trial *trial_with(const abx__policy *policy, uint64_t id) {
  for (abx__node *node = policy->trials.first; id && node; node = node->next)
    if (ABX__OWNER(node, abx__trial, node)->id == id) return ABX__OWNER(node, abx__trial, node);
  return NULL;
}

/* Identical questions share an id, which is withdrawn with the last of them. */
static void withdraw_question(abx__trial *trial) {
  abx__policy *policy = trial->policy;
  bool asking = trial->state == ABX__TRIAL_ASKING;
  uint64_t id = trial->id;
  trial->id = 0;
  if (id && !(asking && trial_with(policy, id))) {
    if (policy->owner.gone) policy->owner.gone(policy->owner.user, id, asking);
    policy->asks -= asking;
  }
  trial->state = ABX__TRIAL_READY;
  if (trial->deadline) abx__timer_stop(trial->deadline);
  for (abx__node *node; (node = abx__list_pop(&trial->body_readers));) {
    abx__body_reader *reader = ABX__OWNER(node, abx__body_reader, node);
    reader->ready(reader, NULL, 0, false);
  }
}

static void free_trial(abx__trial *trial) {
  withdraw_question(trial);
  abx__hook_abandon(trial);
  abx__list_remove(&trial->node);
  abx__task_cancel(&trial->step);
  abx__task_cancel(&trial->fetch);
  abx__timer_free(trial->deadline);
  trial->policy->body_bytes -= trial->body.len;
  abx__buf_free(&trial->body);
  abx__body_check_free(&trial->body_check);
  trial->judgement->trial = NULL;
  free(trial);
}

void abx__judge_end(abx__judgement *judgement) {
  if (judgement->trial) {
    free_trial(judgement->trial);
    abx__verdict_deny(&judgement->verdict, "default", "the question was cancelled");
  }
  abx__question_drop_reply(judgement);
}

static void deny(abx__trial *trial, const char *rule, const char *reason) {
  withdraw_question(trial);
  abx__question_drop_reply(trial->judgement);
  abx__verdict_deny(&trial->judgement->verdict, rule, "%s", reason);
  trial->state = ABX__TRIAL_DECIDED;
}

static void allow(abx__trial *trial, const char *rule, const char *reason) {
  abx__verdict *verdict = &trial->judgement->verdict;
  withdraw_question(trial);
  trial->state = ABX__TRIAL_DECIDED;
  if (verdict->allowed && !*reason && strcmp(rule, "ask") != 0) return;
  verdict->granted = verdict->allowed ? ABX__NOT_GRANTED : ABX__GRANTED;
  abx__verdict_allow(verdict, rule);
  abx__escape_into(verdict->reason, sizeof verdict->reason, reason, strlen(reason));
}

static int strength(uint32_t verdict) {
  static const int strengths[] = {[ABX_PASS] = 0, [ABX_ALLOW] = 1, [ABX_ASK] = 2, [ABX_DENY] = 3};
  return strengths[verdict];
}

/* Takes the answer of the current layer's hook, and moves past that layer. */
static void hear(abx__trial *trial, const abx__answer *answer) {
  bool widens =
      answer->verdict == ABX_ALLOW || (answer->verdict == ABX_ASK && trial->by_rules == ABX_DENY);
  const abx__layer *layer = ABX__OWNER(trial->layer, abx__layer, node);
  bool ignored = widens && (layer->built_in || layer->lent);
  if (!ignored && strength(answer->verdict) > strength(trial->strongest.verdict))
    trial->strongest = *answer;
  withdraw_question(trial);
  trial->layer = trial->layer->next;
}

static void step(void *user);

static void step_soon(abx__trial *trial) {
  abx__defer(trial->policy->ctx, &trial->step, step, trial);
}

static void on_deadline(void *user) {
  abx__trial *trial = user;
  deny(trial, trial->state == ABX__TRIAL_ASKING ? "ask" : hook_name(trial),
       "no answer came in time");
  step(trial);
}

/* Requests are never alike: each has headers and a body of its own. */
static bool are_alike(const abx__trial *one, const abx__trial *other) {
  const abx__question *a = &one->judgement->question, *b = &other->judgement->question;
  if (a->hook != b->hook || (a->hook != ABX__ON_CONNECT && a->hook != ABX__ON_DNS) ||
      a->port != b->port || a->protocol != b->protocol || !a->host != !b->host ||
      strcmp(one->strongest.reason, other->strongest.reason) != 0)
    return false;
  if (a->hook == ABX__ON_DNS && strcmp(a->type, b->type) != 0) return false;
  return a->host ? strcmp(a->host, b->host) == 0
                 : memcmp(&a->address, &b->address, sizeof a->address) == 0;
}

static bool join_like_question(abx__trial *trial) {
  for (abx__node *node = trial->policy->trials.first; node; node = node->next) {
    const abx__trial *other = ABX__OWNER(node, abx__trial, node);
    if (other->state != ABX__TRIAL_ASKING || !are_alike(trial, other)) continue;
    trial->id = other->id;
    trial->state = ABX__TRIAL_ASKING;
    abx__timer_start(trial->deadline, trial->policy->owner.ask_timeout_ms);
    return true;
  }
  return false;
}

static bool can_be_read_only(const abx__trial *trial) {
  const abx__question *question = &trial->judgement->question;
  return trial->by_rules == ABX_ASK && question->hook == ABX__ON_CONNECT &&
         question->protocol == ABX__TCP;
}

/* A hook's question still waits after a lasting read-only answer has added its rule. */
static bool is_read_only_by_rule(const abx__trial *trial) {
  const abx__question *question = &trial->judgement->question;
  return trial->by_rules == ABX_ALLOW && question->hook == ABX__ON_CONNECT &&
         question->protocol == ABX__TCP && trial->judgement->verdict.handling == ABX__INSPECT &&
         !trial->judgement->verdict.granted &&
         !abx__rules_writing(&trial->policy->rules, question, question->port);
}

static json_t *question_for_user(const abx__trial *trial) {
  json_t *value = abx__question_value(trial, "ask");
  if (trial->policy->is_setup) json_object_set_new(value, "setup", json_true());
  if (trial->policy->asks_for_downloads && can_be_read_only(trial))
    json_object_set_new(value, "read_only", json_true());
  if (*trial->strongest.reason)
    json_object_set_new(value, "reason", abx__json_text(trial->strongest.reason));
  return value;
}

json_t *abx__policy_questions(const abx__policy *policy) {
  json_t *list = json_array();
  for (abx__node *node = policy->trials.first; list && node; node = node->next) {
    const abx__trial *trial = ABX__OWNER(node, abx__trial, node);
    if (trial->state != ABX__TRIAL_ASKING) continue;
    json_t *entry = NULL;
    for (size_t i = 0; !entry && i < json_array_size(list); i++)
      if (abx__json_int(json_array_get(list, i), "id", 0) == (int64_t)trial->id)
        entry = json_array_get(list, i);
    bool good = entry || json_array_append_new(list, entry = question_for_user(trial)) == 0;
    if (good && json_object_set_new(entry, "id", json_integer((json_int_t)trial->id)) == 0 &&
        json_object_set_new(entry, "count", json_integer(abx__json_int(entry, "count", 0) + 1)) ==
            0)
      continue;
    json_decref(list);
    return NULL;
  }
  return list;
}

/* Hands the question to the embedder or the user. Returns why that cannot be done, or NULL. */
static const char *put_question(abx__trial *trial, bool to_user) {
  abx__policy *policy = trial->policy;
  const char *nobody = to_user ? "there is nobody to ask" : "the embedder is not listening";
  if (!policy->owner.ask) return nobody;
  if (!trial->deadline) trial->deadline = abx__timer_new(policy->ctx, on_deadline, trial);
  if (to_user && trial->deadline && join_like_question(trial)) return NULL;
  if (to_user && policy->asks >= MAX_ASKS) return "too many questions are waiting for an answer";
  json_t *value = to_user ? question_for_user(trial) : abx__question_value(trial, hook_name(trial));
  const char *problem = value && trial->deadline ? NULL : "out of memory";
  if (!problem && !policy->owner.ask(policy->owner.user, ++policy->last_id, value, to_user))
    problem = nobody;
  json_decref(value);
  if (problem) return problem;
  trial->id = policy->last_id;
  trial->state = to_user ? ABX__TRIAL_ASKING : ABX__TRIAL_EMBEDDER;
  policy->asks += to_user;
  abx__timer_start(trial->deadline,
                   to_user ? policy->owner.ask_timeout_ms : policy->owner.hook_timeout_ms);
  return NULL;
}

static void run_hook(abx__trial *trial) {
  const abx__layer *layer = ABX__OWNER(trial->layer, abx__layer, node);
  abx__hook hook = trial->judgement->question.hook;
  abx__answer answer = {0};
  if (!layer->hooks[hook]) {
    trial->layer = trial->layer->next;
  } else if (layer->hooks[hook] == ABX__EMBEDDER) {
    const char *problem = put_question(trial, false);
    if (!problem) return;
    /* Work must be able to leave a box whose script has ended. */
    bool skipped = hook == ABX__ON_EXPORT && strstr(problem, "listening");
    answer.verdict = skipped ? ABX_PASS : ABX_DENY;
    snprintf(answer.reason, sizeof answer.reason, "%s: %s", hook_name(trial), problem);
    hear(trial, &answer);
  } else if (abx__hook_run(trial, layer, &answer)) {
    hear(trial, &answer);
  } else {
    trial->state = ABX__TRIAL_READING;
  }
}

static void conclude(abx__trial *trial) {
  abx__judgement *judgement = trial->judgement;
  const abx__answer *answer = &trial->strongest;
  bool asks = (answer->verdict == ABX_PASS ? trial->by_rules : answer->verdict) == ABX_ASK;
  /* An export has its own way of asking, which is review. */
  if (answer->verdict == ABX_DENY || (asks && judgement->question.hook == ABX__ON_EXPORT)) {
    char plain[32];
    snprintf(plain, sizeof plain, "denied by %s", hook_name(trial));
    deny(trial, hook_name(trial), *answer->reason ? answer->reason : plain);
    judgement->verdict.hook_failed = answer->failed;
  } else if (judgement->reply) {
    abx__verdict_deny(&judgement->verdict, hook_name(trial), "answered by on_request");
    trial->state = ABX__TRIAL_DECIDED;
  } else if (asks) {
    const char *problem = put_question(trial, true);
    if (problem) deny(trial, "ask", problem);
  } else if (answer->verdict == ABX_ALLOW) {
    allow(trial, hook_name(trial), answer->reason);
  } else {
    trial->state = ABX__TRIAL_DECIDED;
  }
}

static void check_body(abx__trial *trial) {
  abx__judgement *judgement = trial->judgement;
  abx__body_check *check = &trial->body_check;
  abx__error why;
  trial->body_was_checked = true;
  if (abx__body_check_run(check, &judgement->question,
                          abx__cur_of(trial->body.data, trial->body.len), trial->body_whole,
                          &why) == 0) {
    if (*check->question) trial->strongest.verdict = ABX_ASK;
    snprintf(trial->strongest.reason, sizeof trial->strongest.reason, "%s", check->question);
    return;
  }
  deny(trial, check->rule, why.text);
  if (!check->reply_type) return;
  if (abx__question_respond(judgement, 200, check->reply.data, check->reply.len, NULL) < 0 ||
      abx__headers_set(&judgement->reply->headers, "Content-Type", check->reply_type) < 0)
    abx__question_drop_reply(judgement);
  else
    judgement->reply->waits_for_request = true; /* git hangs on a report that overtakes its pack */
}

static void report_push(const abx__trial *trial) {
  const abx__question *request = &trial->judgement->question;
  const abx__policy_owner *owner = &trial->policy->owner;
  if (!trial->body_check.ref_updates || !owner->pushed) return;
  const char *last = strrchr(request->path, '/');
  char remote[1024], address[ABX__ADDRESS_TEXT_SIZE];
  snprintf(remote, sizeof remote, "%s://%s:%u%.*s", request->tls ? "https" : "http",
           request->host ? request->host : abx__address_text(&request->address, address),
           request->port, last ? (int)(last - request->path) : 0, request->path);
  /* The proxy tells the user of each 403. */
  owner->pushed(owner->user, &(abx__git_access){remote, true, &trial->judgement->verdict,
                                                trial->body_check.ref_updates,
                                                .is_quiet = !trial->judgement->reply});
}

/* Goes as far as it can. True, with the trial freed, once the verdict is in. */
static bool advance(abx__trial *trial) {
  if (trial->state == ABX__TRIAL_READY && trial->body_check.format && !trial->body_was_checked) {
    if (abx__trial_has_body(trial, ABX__MAX_CHECKED_BODY))
      check_body(trial);
    else
      trial->state = ABX__TRIAL_READING;
  }
  while (trial->state == ABX__TRIAL_READY && trial->layer) run_hook(trial);
  if (trial->state == ABX__TRIAL_READY) conclude(trial);
  if (trial->state != ABX__TRIAL_DECIDED) return false;
  abx__judgement *judgement = trial->judgement;
  /* The user can still allow a host that nobody answered for. */
  if (trial->by_rules == ABX_ASK && !judgement->verdict.allowed)
    judgement->verdict.unnamed = strcmp(judgement->verdict.rule, "ask") == 0;
  check_bare_address(trial->policy, judgement);
  report_push(trial);
  free_trial(trial);
  return true;
}

static void step(void *user) {
  abx__judgement *judgement = ((abx__trial *)user)->judgement;
  if (advance(user)) judgement->done(judgement);
}

bool abx__judge(abx__policy *policy, abx__judgement *judgement) {
  uint32_t by_rules;
  abx__judge_end(judgement);
  if (!apply_rules(policy, &judgement->question, &judgement->verdict, &by_rules)) return true;
  abx__body_check body_check = {0};
  abx__rules_find_body_check(&policy->rules, &policy->settings, &judgement->question, &body_check);
  if (!policy->has_hook[judgement->question.hook] && by_rules != ABX_ASK && !body_check.format) {
    check_bare_address(policy, judgement);
    return true;
  }
  abx__trial *trial = policy->trials.count < MAX_WAITING ? calloc(1, sizeof *trial) : NULL;
  if (!trial) {
    abx__body_check_free(&body_check);
    abx__verdict_deny(&judgement->verdict, "limit", "too many questions are waiting for a verdict");
    return true;
  }
  trial->policy = policy;
  trial->judgement = judgement;
  trial->by_rules = by_rules;
  trial->body_check = body_check;
  trial->layer = policy->layers.first;
  trial->strongest.verdict = ABX_PASS;
  trial->body_whole = !judgement->need_body;
  judgement->trial = trial;
  abx__list_append(&policy->trials, &trial->node);
  return advance(trial);
}

static void fetch_body(void *user) {
  abx__trial *trial = user;
  trial->judgement->need_body(trial->judgement, trial->body_wanted);
}

bool abx__trial_has_body(abx__trial *trial, size_t max) {
  size_t wanted = ABX__MIN(max + 1, ABX__MAX_HOOK_BODY);
  if (trial->body_whole || trial->body.len >= wanted) return true;
  if (wanted > trial->body_wanted) {
    trial->body_wanted = wanted;
    abx__defer(trial->policy->ctx, &trial->fetch, fetch_body, trial);
  }
  return false;
}

static void serve_readers(abx__trial *trial) {
  for (abx__node *node = trial->body_readers.first, *next; node; node = next) {
    abx__body_reader *reader = ABX__OWNER(node, abx__body_reader, node);
    next = node->next;
    if (!abx__trial_has_body(trial, reader->max)) continue;
    abx__list_remove(node);
    reader->ready(reader, trial->body.len ? (char *)trial->body.data : "",
                  ABX__MIN(trial->body.len, reader->max),
                  trial->body_whole && trial->body.len <= reader->max);
  }
}

void abx__judge_body(abx__judgement *judgement, const void *data, size_t len, bool whole) {
  abx__trial *trial = judgement->trial;
  if (!trial || trial->state == ABX__TRIAL_DECIDED) return;
  abx__policy *policy = trial->policy;
  size_t kept = ABX__MIN(len, trial->body_wanted), had = trial->body.len;
  bool fits = kept <= had || kept - had <= MAX_HELD_BODIES - policy->body_bytes;
  if (fits && kept > had) abx__buf_add(&trial->body, (const char *)data + had, kept - had);
  policy->body_bytes += trial->body.len - had;
  trial->body_whole |= whole && kept == len;
  if (!fits || trial->body.bad) {
    deny(trial, "limit", "too many bodies are waiting for a verdict");
    step_soon(trial);
    return;
  }
  serve_readers(trial);
  if (trial->state == ABX__TRIAL_READING && (trial->body_whole || kept == trial->body_wanted)) {
    trial->state = ABX__TRIAL_READY;
    step_soon(trial);
  }
}

static abx__trial *find_trial(const abx__policy *policy, uint64_t id, abx__error *error) {
  abx__trial *trial = trial_with(policy, id);
  if (!trial)
    abx__fail(error, ABX_ESTALE, "that question has been answered, has expired or was cancelled");
  return trial;
}

int abx__policy_read_body(abx__policy *policy, uint64_t id, abx__body_reader *reader,
                          abx__error *error) {
  abx__trial *trial = find_trial(policy, id, error);
  if (!trial) return ABX_ESTALE;
  abx__hook hook = trial->judgement->question.hook;
  if (hook != ABX__ON_REQUEST && hook != ABX__ON_EXPORT)
    return abx__fail(error, ABX_EINVAL, "only a question about a request or a file has a body");
  reader->max = ABX__MIN(reader->max, ABX__MAX_HOOK_BODY);
  abx__list_append(&trial->body_readers, &reader->node);
  serve_readers(trial);
  return 0;
}

static int settle(abx__trial *trial, uint32_t verdict, const json_t *options, abx__error *error) {
  abx__error why;
  abx__answer answer = {verdict};
  const char *reason = abx__json_string(options, "reason");
  int rc = verdict > ABX_PASS ? abx__fail(&why, ABX_EINVAL, "%u is not a verdict", verdict)
                              : abx__question_edit(trial->judgement, options, &why);
  bool read_only = verdict == ABX_ALLOW && abx__json_bool(options, "read_only");
  if (read_only && (trial->state != ABX__TRIAL_ASKING ||
                    !(can_be_read_only(trial) || is_read_only_by_rule(trial))))
    rc = abx__fail(&why, ABX_EINVAL,
                   "read_only is for an ask about a TCP connection to a host that no rule names");
  if (rc < 0) {
    answer.verdict = ABX_DENY;
    answer.failed = true;
    reason = why.text;
    abx__fail(error, rc, "%s", why.text);
  }
  if (reason)
    snprintf(answer.reason, sizeof answer.reason, "%.*s", (int)sizeof answer.reason - 1, reason);
  if (trial->state == ABX__TRIAL_EMBEDDER) {
    hear(trial, &answer);
  } else if (trial->judgement->reply && answer.verdict != ABX_DENY) {
    withdraw_question(trial);
  } else if (answer.verdict == ABX_ALLOW ||
             (answer.verdict == ABX_PASS && trial->by_rules == ABX_ALLOW)) {
    allow(trial, "ask", answer.reason);
    if (read_only) {
      trial->judgement->verdict.granted = ABX__GRANTED_READING;
      trial->judgement->verdict.handling = ABX__INSPECT;
    }
  } else {
    deny(trial, "ask", reason ? answer.reason : "the user denied it");
  }
  step_soon(trial);
  return rc;
}

int abx__policy_decide(abx__policy *policy, uint64_t id, uint32_t verdict, const json_t *options,
                       abx__error *error) {
  int rc = ABX_ESTALE;
  for (abx__trial *trial = find_trial(policy, id, error); trial; trial = trial_with(policy, id))
    rc = settle(trial, verdict, options, error);
  return rc;
}

void abx__trials_review(abx__policy *policy) {
  for (abx__node *node = policy->trials.first; node; node = node->next) {
    abx__trial *trial = ABX__OWNER(node, abx__trial, node);
    abx__verdict verdict;
    uint32_t by_rules;
    if (!apply_rules(policy, &trial->judgement->question, &verdict, &by_rules)) {
      deny(trial, verdict.rule, verdict.reason);
      step_soon(trial);
    } else if (trial->state != ABX__TRIAL_DECIDED) {
      trial->judgement->verdict = verdict;
      trial->by_rules = by_rules;
      if (trial->state != ABX__TRIAL_ASKING || trial->strongest.verdict == ABX_ASK ||
          by_rules == ABX_ASK)
        continue;
      withdraw_question(trial);
      step_soon(trial);
    }
  }
}
