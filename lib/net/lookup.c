/* Serves the guest's DNS queries. No query leaves: a name that the policy lets resolve gets its
 * stand-in address, and the real lookup waits for an allowed connection. */
#include <netinet/in.h>
#include <stdlib.h>

#include "core/text.h"
#include "net/dns.h"
#include "net/gate.h"

typedef struct lookup {
  abx__net *net;
  abx__node node;
  abx__packet reply;
  abx__dns_query query;
  char type_name[16];
  abx__judgement judgement;
} lookup;

static void send_reply(lookup *self, abx__buf *message) {
  abx__packet_set_payload(&self->reply, message->data, message->len);
  if (!message->bad) abx__gate_send(self->net, &self->reply);
  abx__buf_free(message);
}

static void reply_empty(lookup *self, int code) {
  abx__buf message = {0};
  abx__dns_reply_empty(&message, &self->query, code);
  send_reply(self, &message);
}

/* The name exists, but has no record other than this. */
static void reply_address(lookup *self, uint32_t address) {
  abx__buf message = {0};
  if (self->query.type == ABX__DNS_A)
    abx__dns_reply_address(&message, &self->query, address);
  else
    abx__dns_reply_empty(&message, &self->query, ABX__DNS_OK);
  send_reply(self, &message);
}

static void reply_reverse(lookup *self) {
  uint32_t address;
  const char *name = NULL;
  if (self->query.type == ABX__DNS_PTR && abx__dns_reverse(self->query.name, &address))
    name = abx__names_find(self->net->spec.names, address);
  abx__buf message = {0};
  if (name)
    abx__dns_reply_name(&message, &self->query, name);
  else
    abx__dns_reply_empty(&message, &self->query, ABX__DNS_NO_SUCH_NAME);
  send_reply(self, &message);
}

static void lookup_free(lookup *self) {
  abx__judge_end(&self->judgement);
  abx__list_remove(&self->node);
  free(self);
}

static void on_verdict(abx__judgement *judgement) {
  lookup *self = ABX__OWNER(judgement, lookup, judgement);
  const abx__net_spec *spec = &self->net->spec;
  bool wants_address = self->query.type == ABX__DNS_A;
  uint32_t address = 0;
  abx__error error;
  if (!judgement->verdict.allowed) {
    reply_empty(self, ABX__DNS_NO_SUCH_NAME);
    if (wants_address) abx__report_blocked(spec->report, &judgement->question, &judgement->verdict);
  } else if (wants_address &&
             abx__names_assign(spec->names, self->query.name, &address, &error) < 0) {
    reply_empty(self, ABX__DNS_FAILED);
    judgement->verdict = abx__gate_refusal(error.text);
    abx__report_trouble(spec->report, error.text);
  } else {
    reply_address(self, address);
  }
  abx__report_verdict(spec->report, &judgement->question, &judgement->verdict);
  lookup_free(self);
}

/* Answers the queries that need no verdict from the policy. */
static bool answer_at_once(lookup *self, int code) {
  const char *name = self->query.name;
  char normal[ABX__HOST_SIZE];
  if (code == ABX__DNS_OK && !abx__host_normalize(name, strlen(name), normal))
    code = ABX__DNS_NO_SUCH_NAME;
  if (code != ABX__DNS_OK) {
    if (code > 0) reply_empty(self, code);
    abx__report_dropped(self->net->spec.report, "dns",
                        code == ABX__DNS_NO_SUCH_NAME ? "not a host name" : "malformed query");
  } else if (strcmp(name, "localhost") == 0 || abx__ends_with(name, ".localhost")) {
    reply_address(self, INADDR_LOOPBACK);
  } else if (abx__ends_with(name, ".in-addr.arpa") || abx__ends_with(name, ".ip6.arpa")) {
    reply_reverse(self);
  } else if (self->net->lookups.count >= ABX__MAX_WAITING_LOOKUPS) {
    reply_empty(self, ABX__DNS_FAILED);
    abx__report_dropped(self->net->spec.report, "dns", "too many lookups await a verdict");
  } else {
    return false;
  }
  return true;
}

void abx__lookup_input(abx__net *net, const abx__packet *packet) {
  lookup *self = calloc(1, sizeof *self);
  if (!self) return;
  self->net = net;
  self->reply = abx__packet_reply(packet);
  if (answer_at_once(self, abx__dns_parse(packet->payload, packet->len, &self->query))) {
    free(self);
    return;
  }
  self->judgement.done = on_verdict;
  self->judgement.question =
      (abx__question){.hook = ABX__ON_DNS,
                      .host = self->query.name,
                      .type = abx__dns_type_name(self->query.type, self->type_name)};
  abx__list_append(&net->lookups, &self->node);
  if (abx__judge(net->spec.policy, &self->judgement)) on_verdict(&self->judgement);
}

void abx__lookups_close(abx__net *net) {
  for (abx__node *node; (node = abx__list_pop(&net->lookups));)
    lookup_free(ABX__OWNER(node, lookup, node));
}
