/* Evaluates the rules alone, before any hook. */
#pragma once

#include "policy/body/body.h"
#include "policy/rules/rule.h"

typedef enum abx__ruling {
  ABX__FORBIDDEN,   /* by a deny rule; nothing overrides it */
  ABX__NOT_ALLOWED, /* rules name the host, but none allows this */
  ABX__UNKNOWN,     /* no allow rule or secret names the host, so `default` applies */
  ABX__ALLOWED,
} abx__ruling;

/* For a lookup, connection or request. Fills in all of `out`; unless it is forbidden, that includes
 * how to handle a connection, should a hook allow it. */
abx__ruling abx__rules_judge(const abx__rules *rules, const abx__question *question,
                             abx__verdict *out);
/* Whether a deny rule covers the question; if so, `out` says which. With `resolved`, that address
 * is looked at instead of the question's host. */
bool abx__rules_forbid(const abx__rules *rules, const abx__question *question,
                       const abx__address *resolved, abx__verdict *out);
/* Fills in the format, limits and rule of `out`, which is zeroed, if the request's body has to be
 * checked. Free it then. */
void abx__rules_find_body_check(const abx__rules *rules, const abx__settings *settings,
                                const abx__question *request, abx__body_check *out);

void abx__verdict_allow(abx__verdict *verdict, const char *rule);
void abx__verdict_deny(abx__verdict *verdict, const char *rule, const char *format, ...)
    ABX__PRINTF(3, 4);
/* A rule that allows more than GET and HEAD on a port from the connection's to `last_port`. */
const abx__rule *abx__rules_writing(const abx__rules *rules, const abx__question *connect,
                                    uint16_t last_port);
/* A deny rule that leaves nothing of the allow rule `text`, and that it would not take back. */
const abx__rule *abx__rules_overruling(const abx__rules *rules, const abx__target *target,
                                       const char *text);
