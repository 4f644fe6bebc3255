/* Declares the questions that a policy is asked, and its verdicts. Each lookup, connection,
 * request, response and exported file is put to the policy as a question. Everything here runs on
 * the loop, unless it says otherwise. */
#pragma once

#include "core/list.h"
#include "http/message/headers.h"
#include "policy/load/load.h"
#include "policy/rules/address.h"
#include "policy/rules/match.h"

typedef enum abx__hook {
  ABX__ON_DNS,
  ABX__ON_CONNECT,
  ABX__ON_REQUEST,
  ABX__ON_RESPONSE,
  ABX__ON_EXPORT,
  ABX__HOOK_COUNT,
} abx__hook;

typedef enum abx__protocol { ABX__TCP, ABX__UDP, ABX__ICMP } abx__protocol;

static inline const char *abx__protocol_name(abx__protocol protocol) {
  static const char *const names[] = {[ABX__TCP] = "tcp", [ABX__UDP] = "udp", [ABX__ICMP] = "icmp"};
  return names[protocol];
}

/* What a hook or an answer allowed of a connection that no rule allows. */
typedef enum abx__grant { ABX__NOT_GRANTED, ABX__GRANTED, ABX__GRANTED_READING } abx__grant;

/* All of it is borrowed until the judgement is done or cancelled. */
typedef struct abx__question {
  abx__hook hook;

  /* All but export. `host` has been through abx__host_normalize(), or is NULL for a bare address.
   */
  const char *host;
  abx__address address;
  abx__protocol protocol; /* connect */
  uint16_t port;          /* 0 for ICMP */
  const char *type;       /* dns: "A", "AAAA", "TXT"... */

  /* Request and response. */
  abx__grant granted; /* as in the connection's verdict */
  bool tls;
  const char *method;
  const char *path;      /* from abx__url_path_normalize(); export: relative to the workspace */
  const char *query;     /* without the "?", or NULL */
  abx__headers *headers; /* on_request edits them in place, but never Host or the framing */
  int status;
  abx__headers *response_headers; /* on_response edits them likewise */

  /* Request: the declared length of the body, or 0 if there is none. Export: the file's. */
  uint64_t size;
  const char *change; /* export: "added", "modified"... */
  json_t *risks;      /* export: a list of reasons, or NULL */
} abx__question;

typedef enum abx__handling {
  ABX__RAW,        /* any protocol, passed through */
  ABX__CHECK_NAME, /* passed through once its TLS server name, or its Host, is found to agree */
  ABX__INSPECT,    /* HTTP or HTTPS: judge each request */
} abx__handling;

/* From r:respond(). */
typedef struct abx__reply {
  int status;
  abx__headers headers; /* without Content-Length or other framing */
  abx__buf body;
  bool waits_for_request; /* it is sent only once the request's body has ended */
} abx__reply;

/* May be copied. Its strings live as long as the policy. */
typedef struct abx__verdict {
  bool allowed;
  const char *rule; /* for the audit log: a rule's text, a hook's name, "default"...; never NULL */
  char reason[256]; /* one line, already escaped; may be empty when allowed */
  bool unnamed;     /* denied only because no rule allows it, so `agentbox allow` would help */
  bool hook_failed; /* the reason is an error's text, which is not for the guest */

  /* Connect. */
  abx__handling handling;
  abx__grant granted;  /* pass this on to each request */
  bool private_ok;     /* see abx__policy_check_address() */
  const char *to_host; /* dial this name or address (no brackets) instead, unchecked; or NULL */
  uint16_t to_port;

  /* Request. A declared size over the cap is denied here; count any other body as it passes. */
  uint64_t max_upload; /* UINT64_MAX: no cap */
} abx__verdict;

/* Embed it, zeroed, in what waits for it. Fill in the first group and call abx__judge(). */
typedef struct abx__judgement abx__judgement;
struct abx__judgement {
  abx__question question;
  /* From the loop, never inside a call made here. It may free or reuse the judgement. */
  void (*done)(abx__judgement *judgement);
  /* Request and export; NULL means an empty body. A hook wants the first `max` bytes: answer with
   * abx__judge_body(), at once or later. It comes from the loop, and may come again for more. */
  void (*need_body)(abx__judgement *judgement, size_t max);

  abx__verdict verdict;
  /* Request: if not NULL, `allowed` is false; send this instead of a 403, and send nothing on. */
  abx__reply *reply;

  struct abx__trial *trial; /* private */
};

enum { ABX__MAX_HOOK_BODY = 16 << 20 }; /* the most that `need_body` asks for */

/* True: the verdict is in, and `done` will not be called. That is always so when there is no hook
 * and nobody to ask. It cannot fail: whatever goes wrong denies.
 *
 * A name resolves if a rule, an on_connect hook or default = "ask" could allow a connection to it.
 * An address or CIDR rule never allows a name: finding out would send the name to a resolver. */
bool abx__judge(abx__policy *policy, abx__judgement *judgement);
/* The start of the body, which is copied: `max` bytes or more, or all of it with `whole` set. If it
 * cannot be had, end the judgement instead. */
void abx__judge_body(abx__judgement *judgement, const void *data, size_t len, bool whole);
/* Cancels it if it is waiting, and frees `reply`. Safe on a zeroed or finished one, and needed only
 * in those two cases. The verdict stays. */
void abx__judge_end(abx__judgement *judgement);

/* Whether an allow rule with these `paths`, or NULL for any, would cover the request's path. */
bool abx__paths_allow(json_t *paths, const abx__question *request);

/* Whether any layer has this hook. Without one, responses and exports are always allowed. */
bool abx__policy_has_hook(const abx__policy *policy, abx__hook hook);

/* Whether the rules alone allow a connect question. No hook runs, and nobody is asked. */
bool abx__policy_has_allow_rule(const abx__policy *policy, const abx__question *connect);

/* For each address that the name of an allowed connection resolved to, unless it has `to_host`.
 * False, with the rule and reason in `refusal`, for one under a deny rule, a private one without
 * `private_ok`, and a loopback, link-local or reserved one or the host's own. abx__judge() has
 * done this for a bare address. */
bool abx__policy_check_address(const abx__policy *policy, const abx__question *connect,
                               const abx__verdict *verdict, const abx__address *resolved,
                               abx__verdict *refusal);

/* Rules change while a box runs. Then each watcher should put its open connections and requests to
 * abx__policy_revoked(), and close those for which it is true. Zero the watcher, set `changed`,
 * and leave with abx__list_remove(&watcher->node). */
typedef struct abx__policy_watcher {
  abx__node node;
  void (*changed)(struct abx__policy_watcher *watcher);
} abx__policy_watcher;
void abx__policy_watch(abx__policy *policy, abx__policy_watcher *watcher);
/* Whether a deny rule now covers a connect or request question. `resolved` is the address that was
 * dialled, or NULL. No hook runs. */
bool abx__policy_revoked(const abx__policy *policy, const abx__question *question,
                         const abx__address *resolved, abx__verdict *refusal);

/* The policy's `proxy`, with the password that the settings hide, or NULL. Any thread. */
const char *abx__policy_proxy(const abx__policy *policy);
