/* Answers the guest's DNS queries. A name that the policy lets resolve gets its stand-in address,
 * and the real lookup waits for an allowed connection. Only SRV and TXT queries leave, for names
 * that a connection could have had looked up. */
#include <netinet/in.h>
#include <stdlib.h>

#include "core/text.h"
#include "loop/job.h"
#include "net/dial/records.h"
#include "net/dns.h"
#include "net/state.h"
#include "policy/lookups.h"

typedef struct lookup {
  abx__net *net; /* NULL once that has let go of one that is resolving */
  abx__node node;
  uint16_t type;
  char name[ABX__NAME_SIZE], type_name[16];
  abx__judgement judgement;
  bool resolving; /* a job owns it, and writes the next two */
  int code;
  abx__buf records;
  size_t context_len;
  uint8_t context[]; /* the helper's, which only goes back to it */
} lookup;

static void reply(const lookup *self, uint8_t code, uint32_t address, const char *name) {
  abx__buf *out = abx__net_link_send(self->net->link, ABX__NET_ANSWER, 0);
  abx__buf_u8(out, code);
  abx__buf_u32(out, address);
  abx__buf_string(out, name);
  abx__buf_blob(out, self->records.data, code == ABX__DNS_OK ? self->records.len : 0);
  abx__buf_blob(out, self->context, self->context_len);
}

static void reply_empty(const lookup *self, uint8_t code) { reply(self, code, 0, ""); }

/* The name exists, but has no record other than this. */
static void reply_address(const lookup *self, uint32_t address) {
  reply(self, ABX__DNS_OK, self->type == ABX__DNS_A ? address : 0, "");
}

static void reply_reverse(const lookup *self) {
  uint32_t address;
  const char *name = NULL;
  if (self->type == ABX__DNS_PTR && abx__dns_reverse(self->name, &address))
    name = abx__names_find(self->net->spec.names, address);
  reply(self, name ? ABX__DNS_OK : ABX__DNS_NO_SUCH_NAME, 0, name ? name : "");
}

static void lookup_free(lookup *self) {
  abx__judge_end(&self->judgement);
  abx__list_remove(&self->node);
  self->net = NULL;
  if (self->resolving) return;
  abx__buf_free(&self->records);
  free(self);
}

static int resolve(abx__job *job, void *user, abx__error *error) {
  (void)job, (void)error;
  lookup *self = user;
  self->code = abx__records_look_up(self->name, self->type, &self->records);
  return 0;
}

static void on_resolved(void *user, const abx__error *error) {
  lookup *self = user;
  self->resolving = false;
  if (self->net) reply(self, error ? ABX__DNS_FAILED : (uint8_t)self->code, 0, "");
  lookup_free(self);
}

static void start_resolving(lookup *self) {
  size_t running = 0;
  for (abx__node *node = self->net->lookups.first; node; node = node->next)
    running += ABX__OWNER(node, lookup, node)->resolving;
  abx__job_spec job = {.work = resolve, .done = on_resolved, .user = self};
  self->resolving =
      running < ABX__MAX_RESOLVING && abx__job_start(self->net->ctx, &job, NULL, NULL) == 0;
  if (!self->resolving) reply_empty(self, ABX__DNS_FAILED);
}

static void on_verdict(abx__judgement *judgement) {
  lookup *self = ABX__OWNER(judgement, lookup, judgement);
  const abx__net_spec *spec = &self->net->spec;
  bool wants_address = self->type == ABX__DNS_A;
  uint32_t address = 0;
  abx__error error;
  if (!judgement->verdict.allowed) {
    reply_empty(self, ABX__DNS_NO_SUCH_NAME);
    if (wants_address) abx__report_blocked(spec->report, &judgement->question, &judgement->verdict);
  } else if (wants_address && abx__names_assign(spec->names, self->name, &address, &error) < 0) {
    reply_empty(self, ABX__DNS_FAILED);
    judgement->verdict = abx__gate_refusal(error.text);
    abx__report_trouble(spec->report, error.text);
  } else if ((self->type == ABX__DNS_SRV || self->type == ABX__DNS_TXT) &&
             abx__policy_would_resolve(spec->policy, judgement->question.host)) {
    start_resolving(self);
  } else {
    reply_address(self, address);
  }
  abx__report_verdict(spec->report, &judgement->question, &judgement->verdict);
  if (!self->resolving) lookup_free(self);
}

/* Answers the queries that need no verdict from the policy. */
static bool answer_at_once(const lookup *self) {
  const char *name = self->name;
  char normal[ABX__HOST_SIZE];
  if (!abx__host_normalize(name, strlen(name), normal)) {
    reply_empty(self, ABX__DNS_NO_SUCH_NAME);
    abx__report_dropped(self->net->spec.report, "dns", ABX__NOT_A_HOST_NAME);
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

bool abx__lookup_request(abx__net *net, abx__message message) {
  uint16_t type = abx__cur_u16(&message.body);
  const char *name = abx__cur_string(&message.body);
  abx__cur context = abx__cur_blob(&message.body);
  if (!abx__cur_done(&message.body) || context.left > ABX__MAX_LOOKUP_CONTEXT) return false;
  if (!abx__dns_name_valid(name)) return false;
  lookup *self = malloc(sizeof *self + context.left);
  if (!self) return true;
  *self = (lookup){.net = net, .type = type, .context_len = context.left};
  memcpy(self->name, name, strnlen(name, sizeof self->name - 1));
  memcpy(self->context, context.at, context.left);
  if (answer_at_once(self)) {
    free(self);
    return true;
  }
  /* The record of a well-known service is judged as its domain. */
  const char *domain = type == ABX__DNS_SRV ? abx__service_domain(self->name) : NULL;
  self->judgement.done = on_verdict;
  self->judgement.question = (abx__question){.hook = ABX__ON_DNS,
                                             .host = domain ? domain : self->name,
                                             .type = abx__dns_type_name(type, self->type_name)};
  abx__list_append(&net->lookups, &self->node);
  if (abx__judge(net->spec.policy, &self->judgement)) on_verdict(&self->judgement);
  return true;
}

void abx__lookups_close(abx__net *net) {
  for (abx__node *node; (node = abx__list_pop(&net->lookups));)
    lookup_free(ABX__OWNER(node, lookup, node));
}
