/* Declares network rules: their string form, and the index that finds those of a host. No I/O. */
#pragma once

#include "core/json.h"
#include "policy/policy.h"
#include "policy/settings.h"

typedef enum abx__host_kind {
  ABX__HOST_NAME,
  ABX__HOST_WILDCARD, /* `name` holds ".example.org" */
  ABX__HOST_ANY,
  ABX__HOST_NETWORK, /* an address is a network of 128 bits */
} abx__host_kind;

typedef enum abx__scheme {
  ABX__SCHEME_NONE, /* HTTP and HTTPS in an allow rule; every protocol in a deny rule */
  ABX__SCHEME_TCP,
  ABX__SCHEME_UDP,
  ABX__SCHEME_ICMP,
} abx__scheme;

enum { ABX__TARGET_TEXT_SIZE = ABX__HOST_SIZE + 32 };

/* A rule's string form, parsed. */
typedef struct abx__target {
  abx__scheme scheme;
  abx__host_kind kind;
  char name[ABX__HOST_SIZE];
  abx__address network;
  unsigned bits;
  uint16_t first_port, last_port; /* 0: none was given */
  char to_host[ABX__HOST_SIZE];   /* empty: none */
  uint16_t to_port;               /* 0: the connection's own */
} abx__target;

/* The message says what is wrong, without quoting the rule. */
int abx__target_parse(const char *text, abx__target *out, abx__error *error);
int abx__target_parse_to(const char *text, abx__target *target, abx__error *error);
/* The one spelling of it, without `to`. Returns `out`. */
const char *abx__target_text(const abx__target *target, char out[ABX__TARGET_TEXT_SIZE]);

typedef enum abx__network_rule_kind {
  ABX__RULE_ALLOW,
  ABX__RULE_DENY,
  ABX__RULE_IMPLIED, /* by a secret; counts only while no layer's allow rule names the host */
} abx__network_rule_kind;

typedef struct abx__rule {
  struct abx__rule *older; /* of the same host */
  abx__network_rule_kind kind;
  abx__scheme scheme;
  uint16_t first_port, last_port, to_port;
  abx__tristate inspect, private_ok;
  bool private_by_default; /* an exact name, or a network that is itself private */
  bool live;               /* added while the box runs */
  bool removable;          /* by a later `allow`: it is live or saved */
  bool withdrawn;
  const char *text, *to_host; /* these and the lists belong to some rule's `source` */
  json_t *methods, *paths;    /* NULL: any */
  json_t *body;               /* {FORMAT: limits}, or NULL; see body/body.h */
  uint64_t max_upload;
  json_t *source;
} abx__rule;

/* Zero it to start. A rule stays in memory until the end, so verdicts may point into it. */
typedef struct abx__rules {
  json_t *newest; /* host -> the position in `all` of its newest rule */
  abx__rule **all;
  size_t count, capacity;
  uint64_t prefix_lengths[3]; /* a bit for each that some network has */
  bool checks_bodies;
} abx__rules;

/* A rule as a map, in one spelling: rule (the string form), and optionally to, to_host, methods,
 * paths, body, max_upload, inspect and private. This makes its first three keys. */
json_t *abx__rule_source(const abx__target *target);
/* "host:80=127.0.0.1:8000", for free(). */
char *abx__rule_string(const json_t *source);
int abx__rules_add(abx__rules *rules, abx__network_rule_kind kind, json_t *source, abx__rule **out,
                   abx__error *error);
void abx__rules_free(abx__rules *rules);

/* The newest rule of each host pattern that matches, most specific first. */
typedef struct abx__candidates {
  abx__rule *hosts[2 * 129 + 1];
  size_t count;
} abx__candidates;

/* For a name, or with a NULL `host` an address. */
void abx__rules_find(const abx__rules *rules, const char *host, const abx__address *address,
                     abx__candidates *out);
/* The newest rule with the very host pattern of `target`, or NULL. */
abx__rule *abx__rules_of(const abx__rules *rules, const abx__target *target);
bool abx__rule_covers(const abx__rule *rule, abx__protocol protocol, uint16_t port);
