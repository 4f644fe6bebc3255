/* Turns an allowed connection into a host socket: it applies `to` or the upstream proxy, looks the
 * name up, checks the addresses, and connects. */
#pragma once

#include "net/dial/resolver.h"
#include "net/dial/upstream_proxy.h"
#include "policy/policy.h"

enum { ABX__DIAL_TIMEOUT_MS = 30 * 1000 };

typedef struct abx__dialler {
  abx__policy *policy;
  abx__upstream_proxies proxies;
  abx__resolver resolver;
} abx__dialler;

typedef enum abx__dial_outcome {
  ABX__DIAL_CONNECTED,
  ABX__DIAL_REFUSED,
  ABX__DIAL_UNREACHABLE,
  ABX__DIAL_MISCONFIGURED, /* the user can mend it, and should be told */
  ABX__DIAL_DENIED,
} abx__dial_outcome;

typedef struct abx__dialled {
  abx__dial_outcome outcome;
  int fd;                      /* taken; -1 unless connected */
  bool was_reset;              /* already; reading gives what the server sent, and then the end */
  const char *error;           /* unless connected */
  const abx__verdict *refusal; /* if denied */
  const abx__address *address; /* what `fd` is connected to */
  bool guarded;                /* `address` is the destination's own, not a proxy's or a `to` */
  const abx__upstream_proxy *proxy; /* if not NULL, `fd` leads to it with no tunnel */
} abx__dialled;

typedef struct abx__dial abx__dial;
typedef void (*abx__dial_done)(void *user, const abx__dialled *result);

/* `judgement` is an allowed connect of any protocol, and outlives the dial. `plain` says that plain
 * HTTP will follow, which a proxy takes without a tunnel. `done` comes once, from the loop, and
 * the dial is gone. NULL when out of memory. */
abx__dial *abx__dial_start(abx__dialler *dialler, const abx__judgement *judgement, bool plain,
                           abx__dial_done done, void *user);
/* Accepts NULL. */
void abx__dial_cancel(abx__dial *dial);

/* The question's name, or its address as text. May return `scratch`. */
const char *abx__question_host(const abx__question *question, char scratch[ABX__ADDRESS_TEXT_SIZE]);
#define ABX__HOST_OF(question) abx__question_host((question), (char[ABX__ADDRESS_TEXT_SIZE]){0})
