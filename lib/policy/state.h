/* Declares a loaded policy's internal state. */
#pragma once

#include <limits.h>

#include "core/embedded.h"
#include "core/hash.h"
#include "loop/loop.h"
#include "policy/load/layer.h"
#include "policy/owner.h"
#include "policy/verdict.h"

struct abx__policy {
  abx_ctx *ctx;
  abx__list layers;       /* in the order that they apply */
  json_t *merged;         /* the layers' tables as one, which loading works on */
  abx__settings settings; /* read from `merged` when loading is over */
  json_t *untrusted;      /* files that were let through for abx__policy_preview() */
  json_t *found;          /* see abx__lookup */
  const char *proxy;
  const abx__buf *dockerfile; /* a layer's source, or NULL */
  char hash[ABX__HASH_HEX_SIZE];
  bool learns, is_setup;
  bool asks_for_downloads; /* a built-in profile could not look up all of its hosts */
  abx__policy *setup;      /* the one that `setup` runs under, or NULL */
  abx__rules rules;
  size_t live_rules;
  abx__list watchers;

  abx__sandbox sandbox;
  bool has_hook[ABX__HOOK_COUNT];
  bool hook_may_connect; /* some on_connect is free to allow */
  int idle_thread;       /* a reference to a Lua thread that can be used again, or 0 */

  abx__policy_owner owner;
  json_t *printed; /* before there was an owner */
  size_t print_count;
  abx__list trials; /* those that wait */
  size_t asks, body_bytes;
  uint64_t last_id;
};

/* Finds a profile's source: the user's (`path` is set) unless `built_in_only`, else a built-in one.
 * ABX_ENOENT, with the nearest name in the message, if there is neither. */
int abx__profile_find(const abx__folders *folders, const char *name, bool built_in_only,
                      char path[PATH_MAX], const abx__embedded **built_in, abx__error *error);
typedef struct abx__file_reader {
  /* As abx__policy_file_read(), and fails if the file lacks the trust that it needs. */
  int (*read)(void *user, const char *path, abx__buf *content, json_t **facts);
  void *user;
} abx__file_reader;
/* Adds a layer for each file that the image is built from. `project` may be NULL. */
int abx__policy_read_build_files(abx__policy *policy, const char *project,
                                 const abx__file_reader *files, abx__error *error);
/* From the layers: the settings, rules, hooks and hash. */
int abx__policy_merge(abx__policy *policy, abx__error *error);
/* Adds what a profile's `finish` gave, less what any layer has set. -1 when out of memory. */
int abx__policy_merge_finish(abx__policy *policy, abx__layer *layer);
/* Takes the entries of `files` that come from the host out of the settings and the layers. */
void abx__policy_drop_host_files(abx__policy *policy);
/* Implies a rule for a host of the secret `name`, for only `path` unless that is NULL. Fails if the
 * host is passed through. */
int abx__policy_bind_host(abx__policy *policy, const char *name, const char *host, const char *path,
                          abx__error *error);
/* Drops the keys that a layer may not set in a set-up's policy. */
void abx__setup_narrow(abx__layer *layer);
/* Gives the box the tools of its set-up, and both the same withheld files. -1 when out of memory.
 */
int abx__setup_bequeath(abx__policy *policy);
/* Where a verdict's `rule` was written, or NULL if it is not a layer's rule. */
json_t *abx__policy_rule_origin(abx__policy *policy, const char *rule);

/* What one hook said. */
typedef struct abx__answer {
  uint32_t verdict; /* ABX_DENY, ABX_ALLOW, ABX_ASK or ABX_PASS */
  char reason[320];
  bool failed; /* the reason is the text of an error */
} abx__answer;

typedef enum abx__trial_state {
  ABX__TRIAL_READY,
  ABX__TRIAL_READING,  /* a rule or a Lua hook waits for the body */
  ABX__TRIAL_EMBEDDER, /* the embedder's hook has the question */
  ABX__TRIAL_ASKING,   /* the user has it */
  ABX__TRIAL_DECIDED,
} abx__trial_state;

/* A judgement on its way through the hooks. */
typedef struct abx__trial {
  abx__node node;
  abx__policy *policy;
  abx__judgement *judgement;
  abx__trial_state state;
  uint32_t by_rules; /* what hooks see as `default` */
  abx__node *layer;  /* the one whose hook is next, or is running */
  abx__answer strongest;
  uint64_t id; /* while someone outside has the question */
  abx__timer *deadline;
  abx__task step, fetch;

  int thread; /* a reference to the running hook's Lua thread, or 0 */
  int64_t budget_ms;

  abx__buf body;
  bool body_whole;
  size_t body_wanted;
  abx__list body_readers;
  abx__body_check body_check;
  bool body_was_checked;
} abx__trial;

/* The fields of a question, as hooks see them. */
typedef struct abx__question_field {
  const char *name;
  const char *text;
  const abx__headers *headers;
  const json_t *list;
  int64_t number;
  enum { ABX__FIELD_TEXT, ABX__FIELD_NUMBER, ABX__FIELD_HEADERS, ABX__FIELD_LIST } kind;
} abx__question_field;

typedef struct abx__question_view {
  abx__question_field fields[12]; /* a text field that is NULL does not apply */
  size_t count;
  char address[ABX__ADDRESS_TEXT_SIZE];
} abx__question_view;

const char *abx__verdict_name(uint32_t verdict);
/* With `response`, the second argument of on_response. */
void abx__question_describe(const abx__trial *trial, bool response, abx__question_view *out);
/* The value of ABX_EVENT_QUESTION. */
json_t *abx__question_value(const abx__trial *trial, const char *hook);
/* What a hook may do besides answering, for Lua and the embedder alike. */
int abx__question_set_header(abx__headers *headers, const char *name, size_t name_len,
                             const char *value, size_t value_len, abx__error *error);
/* Starts judgement->reply afresh; its headers are then set as any others. */
int abx__question_respond(abx__judgement *judgement, int64_t status, const void *body, size_t len,
                          abx__error *error);
void abx__question_drop_reply(abx__judgement *judgement);
/* Both of those, from the options of abx_box_decide(). */
int abx__question_edit(abx__judgement *judgement, const json_t *options, abx__error *error);

/* Starts the layer's hook, or goes on with it. False while it waits for the body. */
bool abx__hook_run(abx__trial *trial, const abx__layer *layer, abx__answer *answer);
void abx__hook_abandon(abx__trial *trial);

/* Whether the first `max` bytes are there, and one more to tell if that is all. If not, it asks. */
bool abx__trial_has_body(abx__trial *trial, size_t max);
/* After the rules have changed: settles the waiting questions that they now answer. */
void abx__trials_review(abx__policy *policy);
