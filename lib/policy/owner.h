/* Declares the policy as its box sees it: questions for the embedder and the user, rules that
 * change, and accounts of what it grants. On the loop, unless it says otherwise. */
#pragma once

#include "policy/policy.h"

/* The verdict on a fetch or a push. All of it is borrowed. */
typedef struct abx__git_access {
  const char *remote; /* its URL; NULL if the request named none */
  bool pushes;
  const abx__verdict *verdict;
  json_t *ref_updates; /* as in abx__push, or NULL */
  bool is_quiet;       /* a refusal that the user need not hear of */
} abx__git_access;

typedef struct abx__policy_owner {
  /* Sends a question to the embedder, or with `everyone` to each listener. False if there is none.
   */
  bool (*ask)(void *user, uint64_t id, json_t *question, bool everyone);
  void (*gone)(void *user, uint64_t id, bool everyone);
  /* Takes {source, text}: a line that the policy printed. */
  void (*print)(void *user, json_t *line);
  void *user;
  uint64_t hook_timeout_ms, ask_timeout_ms;
  /* For each push whose body a rule has checked. May be NULL. */
  void (*pushed)(void *user, const abx__git_access *access);
} abx__policy_owner;

/* Copies `owner`, and hands it what has been printed so far. NULL takes the owner away. */
void abx__policy_set_owner(abx__policy *policy, const abx__policy_owner *owner);
/* As abx_box_decide(). A bad option is an error, and denies. */
int abx__policy_decide(abx__policy *policy, uint64_t id, uint32_t verdict, const json_t *options,
                       abx__error *error);

/* The result of abx_box_questions(), or NULL. */
json_t *abx__policy_questions(const abx__policy *policy);
/* From now on, public hosts that no allow rule or secret names are allowed, by the rule "learn". */
void abx__policy_learn(abx__policy *policy);

/* Set `max` and `ready`, which is called once, with NULL if the question went first. Give up with
 * abx__list_remove(&reader->node). */
typedef struct abx__body_reader {
  abx__node node;
  size_t max;
  void (*ready)(struct abx__body_reader *reader, const void *data, size_t len, bool whole);
} abx__body_reader;
/* May call `ready` before it returns. */
int abx__policy_read_body(abx__policy *policy, uint64_t id, abx__body_reader *reader,
                          abx__error *error);

/* A rule's string form, checked as a layer's would be. Any thread. */
int abx__rule_from_text(const char *text, bool allows, json_t **rule, abx__error *error);
/* Likewise, an allow rule for only GET and HEAD, with no body. */
int abx__read_only_rule(const char *text, json_t **rule, abx__error *error);
/* Adds such a rule until the box stops, and tells the watchers. An allow rule withdraws a deny
 * rule of the same string form that was added this way or saved; it fails if it cannot work.
 * A read-only one narrows such allow rules. */
int abx__policy_add_rule(abx__policy *policy, bool allows, json_t *rule, abx__error *error);
/* A rule that allows more than GET and HEAD where the rule `text` applies, or NULL. */
const char *abx__policy_wider_rule(const abx__policy *policy, const char *text);
/* Whether a layer or a saved rule denies exactly `text`. */
bool abx__policy_loaded_denial(const abx__policy *policy, const char *text);

/* Blocking. As abx__policy_load(), but untrusted files are only listed. Never for a box. */
int abx__policy_preview(abx_ctx *ctx, abx__job *job, const json_t *document, abx__policy **out,
                        abx__error *error);
/* The result of abx_explain(), or NULL. Blocking, on the thread that has the policy. */
json_t *abx__policy_explain(abx__policy *policy);
/* The result of abx_check(), for a policy without an owner. Likewise. */
int abx__policy_check(abx__policy *policy, const json_t *options, json_t **result,
                      abx__error *error);
/* The result of abx_profiles(), or NULL. Blocking. */
json_t *abx__profiles_list(const abx__folders *folders);
