/* Handles one TCP connection, from its SYN to its last audit record. A raw one is dialled while the
 * SYN is held, so that the guest sees a real refusal, and then relayed. One of an HTTP rule is
 * accepted at once and handed to the proxy, which dials when a request has been allowed. It is
 * freed when both the guest's side and the relay or proxy have ended. */
#include <stdlib.h>

#include "core/fs.h"
#include "net/descriptors.h"
#include "net/gate.h"
#include "net/relay.h"

enum { MAX_ADDRESSES = 256 };

typedef struct connection {
  abx__net *net;
  abx__node node;
  abx__flow *flow;
  abx__judgement judgement;
  abx__traffic_record entry;
  bool guest_ended, closing;
  abx__buf addresses; /* each that was dialled, for a deny rule that comes later */

  abx__dial *dial;
  int server; /* from the dial until the guest's handshake ends */
  bool server_was_reset;
  abx__relay *relay;
  abx__http_conn *http;
} connection;

/* A connection to a server that the HTTP proxy has asked for. */
typedef struct proxy_dial {
  connection *owner;
  abx__dial *dial;
  abx__http_dial_done done;
  void *user;
} proxy_dial;

static void record_close(connection *self, const char *reason) {
  uint64_t sent = 0, received = 0;
  if (self->flow) abx__flow_counts(self->flow, &sent, &received);
  abx__report_close(self->net->spec.report, &self->entry, &self->judgement.question, sent, received,
                    reason);
}

/* Resets whichever side has not ended. */
static void finish(connection *self, const char *reason) {
  self->closing = true;
  if (self->dial) abx__report_open(self->net->spec.report, &self->entry, &self->judgement, NULL);
  if (self->http) abx__http_close(self->http, reason ? reason : "closed");
  record_close(self, reason);
  abx__judge_end(&self->judgement);
  abx__dial_cancel(self->dial);
  abx__relay_free(self->relay);
  abx__close(&self->server);
  if (self->flow) abx__flow_free(self->flow);
  abx__buf_free(&self->addresses);
  abx__list_remove(&self->node);
  free(self);
}

static void remember_address(connection *self, const abx__dialled *result) {
  abx__buf *known = &self->addresses;
  if (!result->guarded) return;
  for (size_t at = 0; at < known->len; at += sizeof(abx__address))
    if (memcmp(known->data + at, result->address, sizeof(abx__address)) == 0) return;
  known->max = MAX_ADDRESSES * sizeof(abx__address);
  abx__buf_add(known, result->address, sizeof(abx__address));
}

static void on_proxy_dial_done(void *user, const abx__dialled *result) {
  proxy_dial task = *(proxy_dial *)user;
  free(user);
  if (result->fd >= 0)
    remember_address(task.owner, result);
  else
    abx__report_failed_dial(task.owner->net->spec.report, &task.owner->judgement.question, result);
  task.done(task.user,
            &(abx__http_dialled){
                .fd = result->fd,
                .error = result->error,
                .denied = result->outcome == ABX__DIAL_DENIED,
                .via_proxy = result->proxy != NULL,
                .proxy_authorization = result->proxy ? result->proxy->authorization : NULL});
}

static void *on_proxy_dial(void *user, bool plain, abx__http_dial_done done, void *done_user) {
  connection *self = user;
  proxy_dial *task = malloc(sizeof *task);
  if (!task) return NULL;
  *task = (proxy_dial){.owner = self, .done = done, .user = done_user};
  task->dial =
      abx__dial_start(&self->net->dialler, &self->judgement, plain, on_proxy_dial_done, task);
  if (task->dial) return task;
  free(task);
  return NULL;
}

static void on_proxy_cancel(void *user, void *task) {
  (void)user;
  abx__dial_cancel(((proxy_dial *)task)->dial);
  free(task);
}

static void on_proxy_blocked(void *user, const char *reason) {
  connection *self = user;
  abx__verdict refusal = abx__gate_refusal(reason);
  abx__report_blocked(self->net->spec.report, &self->judgement.question, &refusal);
}

static void on_proxy_closed(void *user, uint64_t sent, uint64_t received, const char *reason) {
  connection *self = user;
  self->http = NULL;
  abx__report_close(self->net->spec.report, &self->entry, &self->judgement.question, sent, received,
                    reason);
  if (self->guest_ended && !self->closing) finish(self, NULL);
}

static void hand_to_proxy(connection *self, int fd) {
  static const abx__http_events events = {on_proxy_dial, on_proxy_cancel, on_proxy_blocked,
                                          on_proxy_closed};
  const abx__question *question = &self->judgement.question;
  abx__http_target target = {.host = ABX__HOST_OF(question),
                             .is_address = !question->host,
                             .port = question->port,
                             .inspect = self->judgement.verdict.handling == ABX__INSPECT,
                             .granted = self->judgement.verdict.granted};
  self->http = abx__http_accept(self->net->spec.http, fd, &target, &events, self);
  if (!self->http) finish(self, "out of memory");
}

static void on_server_reset(void *user) {
  connection *self = user;
  self->server_was_reset = true;
  abx__flow_reset_at_end(self->flow);
}

static void on_relay_done(void *user, bool failed) {
  connection *self = user;
  abx__relay_free(self->relay);
  self->relay = NULL;
  if (failed || self->guest_ended)
    finish(self, self->server_was_reset ? "reset by the server" : failed ? "reset" : NULL);
}

static void on_opened(void *owner, int fd) {
  static const abx__relay_events events = {on_server_reset, on_relay_done};
  connection *self = owner;
  if (self->judgement.verdict.handling != ABX__RAW) {
    hand_to_proxy(self, fd);
    return;
  }
  self->relay = abx__relay_new(self->net->ctx, fd, self->server, &events, self);
  self->server = -1;
  if (!self->relay)
    finish(self, "out of memory");
  else if (self->server_was_reset)
    abx__flow_reset_at_end(self->flow);
}

static void on_ended(void *owner, bool reset) {
  connection *self = owner;
  self->guest_ended = true;
  if (self->server_was_reset) {
    finish(self, "reset by the server");
  } else if (reset) {
    if (self->relay) abx__relay_drain(self->relay, true);
    finish(self, "reset by the guest");
  } else if (!self->relay && !self->http) {
    finish(self, NULL);
  }
}

static size_t on_room_wanted(void *owner) {
  const connection *self = owner;
  return self->relay ? abx__relay_room(self->relay) : 0;
}

static void on_dialled(void *user, const abx__dialled *result) {
  connection *self = user;
  abx__report *report = self->net->spec.report;
  self->dial = NULL;
  if (result->outcome != ABX__DIAL_DENIED)
    abx__report_open(report, &self->entry, &self->judgement, result);
  if (result->fd >= 0) {
    self->server = result->fd;
    self->server_was_reset = result->was_reset;
    remember_address(self, result);
    abx__flow_accept(self->flow);
    return;
  }
  abx__report_failed_dial(report, &self->judgement.question, result);
  if (result->outcome == ABX__DIAL_UNREACHABLE) {
    abx__flow_free_unreachable(self->flow);
    self->flow = NULL;
  }
  finish(self, NULL);
}

static void on_verdict(abx__judgement *judgement) {
  connection *self = ABX__OWNER(judgement, connection, judgement);
  abx__net *net = self->net;
  if (!judgement->verdict.allowed) {
    abx__report_refusal(net->spec.report, &judgement->question, &judgement->verdict);
    finish(self, NULL);
  } else if (judgement->verdict.handling == ABX__RAW) {
    self->dial = abx__dial_start(&net->dialler, judgement, false, on_dialled, self);
    if (!self->dial) finish(self, NULL);
  } else {
    abx__report_open(net->spec.report, &self->entry, judgement, NULL);
    abx__flow_accept(self->flow);
  }
}

static bool has_room(abx__net *net, const abx__flow *flow, const abx__question *question) {
  const char *reason = NULL;
  if (!flow)
    reason = "the box has too many open connections";
  else if (!net->sock || !abx__descriptors_to_spare(abx__sock_fd(net->sock), 3))
    reason = ABX__NO_DESCRIPTORS;
  if (!reason) return true;
  abx__verdict refusal = abx__gate_refusal(reason);
  abx__report_verdict(net->spec.report, question, &refusal);
  abx__report_trouble(net->spec.report, reason);
  return false;
}

void abx__connection_request(void *user, abx__flow *flow, uint32_t address, uint16_t port) {
  static const abx__flow_events events = {on_opened, on_ended, on_room_wanted};
  abx__net *net = user;
  abx__question question;
  connection *self = NULL;
  if (abx__gate_question(net, ABX__TCP, address, port, &question) && has_room(net, flow, &question))
    self = malloc(sizeof *self);
  if (!self) {
    if (flow) abx__flow_free(flow);
    return;
  }
  *self = (connection){net, .flow = flow, .judgement = {question, on_verdict}, .server = -1};
  abx__list_append(&net->connections, &self->node);
  abx__flow_own(flow, &events, self);
  if (abx__judge(net->spec.policy, &self->judgement)) on_verdict(&self->judgement);
}

static bool is_revoked(const connection *self, abx__verdict *refusal) {
  const abx__policy *policy = self->net->spec.policy;
  const abx__question *question = &self->judgement.question;
  if (self->addresses.bad) {
    *refusal =
        abx__gate_refusal("the rules changed, and it has dialled too many addresses to check");
    return true;
  }
  abx__address address;
  for (size_t at = 0; at < self->addresses.len; at += sizeof address) {
    memcpy(&address, self->addresses.data + at, sizeof address);
    if (abx__policy_revoked(policy, question, &address, refusal)) return true;
  }
  return abx__policy_revoked(policy, question, NULL, refusal);
}

void abx__connections_recheck(abx__net *net) {
  for (abx__node *node = net->connections.first, *next; node; node = next) {
    connection *self = ABX__OWNER(node, connection, node);
    abx__verdict refusal;
    next = node->next;
    if (!is_revoked(self, &refusal)) continue;
    abx__report_verdict(net->spec.report, &self->judgement.question, &refusal);
    finish(self, refusal.reason);
  }
}

void abx__connections_close(abx__net *net) {
  for (abx__node *node; (node = abx__list_pop(&net->connections));) {
    connection *self = ABX__OWNER(node, connection, node);
    if (self->relay) abx__relay_drain(self->relay, false);
    finish(self, "the box stopped");
  }
}
