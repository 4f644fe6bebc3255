/* Declares the formats in which an allow rule's `body` can check a request. Its limits hold
 * even where a wider rule or a hook allows the request. No I/O. */
#pragma once

#include "policy/policy.h"

enum { ABX__MAX_CHECKED_BODY = 1 << 20 };

/* One request against the rules that check its body. */
typedef struct abx__body_check {
  const struct abx__body_format *format; /* NULL if there is nothing to check */
  json_t *limits;                        /* what each of those rules has under the format's name */
  const char *rule;                      /* the text of one of them */

  json_t *ref_updates; /* of a push, as in abx__push */
  abx__buf reply;      /* a refusal in the format's own terms, or empty */
  const char *reply_type;
  char tool[129];     /* that an MCP message calls, or empty */
  char question[256]; /* unless empty, the user must be asked this */
} abx__body_check;

typedef struct abx__body_format {
  const char *name;
  int (*check)(abx__body_check *check, const abx__question *request, abx__cur body, bool whole,
               abx__error *error);
} abx__body_format;

extern const abx__body_format abx__push_format, abx__mcp_format;

/* Whether any of `limits` has a glob for `text` under `key`, or with a NULL key is such a list. A
 * limit of true names everything, unless there is a narrower one. */
bool abx__limits_name(const json_t *limits, const char *key, const char *text);

/* `body` is a rule's, as the schema has checked it. */
const abx__body_format *abx__body_format_of(const json_t *body);
/* `body` is the first ABX__MAX_CHECKED_BODY bytes, or with `whole` all there is. Fails with the
 * reason to refuse it. */
int abx__body_check_run(abx__body_check *check, const abx__question *request, abx__cur body,
                        bool whole, abx__error *error);
void abx__body_check_free(abx__body_check *check);
