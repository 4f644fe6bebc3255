/* Handles one TCP connection, from its SYN to its last audit record. A raw one is dialled while the
 * SYN is held, so that the guest sees a real refusal, and then relayed. One of an HTTP rule is
 * accepted at once and handed to the proxy, which dials when a request has been allowed. It is
 * freed when both the helper and the relay or proxy have ended it. */
#include <stdlib.h>
#include <sys/socket.h>

#include "core/fs.h"
#include "net/descriptors.h"
#include "net/relay.h"
#include "net/state.h"

enum { MAX_ADDRESSES = 256 };

typedef struct abx__connection {
  abx__net *net;
  abx__node node;
  uint32_t id, address;
  uint16_t port, guest_port;
  abx__judgement judgement;
  abx__traffic_record entry;
  bool guest_ended, closing, unreachable;
  abx__buf addresses; /* each that was dialled, for a deny rule that comes later */

  abx__dial *dial;
  /* Our end of a raw one. It stays open until the helper has reset the guest, which would otherwise
   * take a connection that was cut for one that is complete. */
  int guest;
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

static void close_relay(connection *self, const char *reason) {
  uint64_t sent = 0, received = 0;
  if (self->relay) abx__relay_counts(self->relay, &sent, &received);
  abx__report_close(self->net->spec.report, &self->entry, &self->judgement.question, sent, received,
                    reason);
  abx__relay_free(self->relay);
  self->relay = NULL;
}

static void forget(connection *self) {
  self->net->by_id[self->id] = NULL;
  abx__close(&self->guest);
  abx__list_remove(&self->node);
  free(self);
}

/* Resets whichever side has not ended. */
static void finish(connection *self, const char *reason) {
  self->closing = true;
  if (self->dial) abx__report_open(self->net->spec.report, &self->entry, &self->judgement, NULL);
  if (self->http) abx__http_close(self->http, reason ? reason : "closed");
  close_relay(self, reason);
  abx__judge_end(&self->judgement);
  abx__dial_cancel(self->dial);
  abx__buf_free(&self->addresses);
  abx__buf_u8(abx__net_link_send(self->net->link, ABX__NET_CLOSE, self->id), self->unreachable);
  if (self->guest_ended) forget(self);
}

/* Has the helper answer the SYN. Returns our end of the connection's socket, or -1. */
static int accept_guest(connection *self, bool is_http) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0) return -1;
  abx__buf_u8(abx__net_link_send(self->net->link, ABX__NET_ACCEPT, self->id), is_http);
  abx__net_link_pass(self->net->link, ends[1]);
  return ends[0];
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

static void hand_to_proxy(connection *self) {
  static const abx__http_events events = {on_proxy_dial, on_proxy_cancel, on_proxy_blocked,
                                          on_proxy_closed};
  const abx__question *question = &self->judgement.question;
  abx__http_target target = {.host = ABX__HOST_OF(question),
                             .is_address = !question->host,
                             .port = question->port,
                             .inspect = self->judgement.verdict.handling == ABX__INSPECT,
                             .granted = self->judgement.verdict.granted};
  int fd = accept_guest(self, true);
  if (fd >= 0) self->http = abx__http_accept(self->net->spec.http, fd, &target, &events, self);
  if (!self->http) finish(self, fd < 0 ? ABX__NO_DESCRIPTORS : "out of memory");
}

static void on_server_reset(void *user, bool is_all) {
  connection *self = user;
  self->server_was_reset = true;
  abx__buf_u8(abx__net_link_send(self->net->link, ABX__NET_RESET, self->id), is_all);
}

static void on_relay_done(void *user, bool failed) {
  connection *self = user;
  const char *reason = self->server_was_reset ? "reset by the server" : failed ? "reset" : NULL;
  close_relay(self, reason);
  if (failed || self->guest_ended) finish(self, reason);
}

static void start_relay(connection *self, const abx__dialled *result) {
  static const abx__relay_events events = {on_server_reset, on_relay_done};
  int server = result->fd;
  if ((self->guest = accept_guest(self, false)) < 0) {
    abx__close(&server);
    finish(self, ABX__NO_DESCRIPTORS);
    return;
  }
  self->relay =
      abx__relay_new(self->net->ctx, self->guest, server, result->was_reset, &events, self);
  if (!self->relay) finish(self, "out of memory");
}

bool abx__connection_ended(abx__net *net, abx__message message) {
  connection *self = message.id < ABX__MAX_FLOWS ? net->by_id[message.id] : NULL;
  bool reset = abx__cur_u8(&message.body);
  if (!abx__cur_done(&message.body) || !self || self->guest_ended) return false;
  self->guest_ended = true;
  if (self->closing) {
    forget(self);
  } else if (self->server_was_reset) {
    finish(self, "reset by the server");
  } else if (reset) {
    if (self->relay) abx__relay_drain(self->relay, true);
    finish(self, "reset by the guest");
  } else if (!self->relay && !self->http) {
    finish(self, NULL);
  }
  return true;
}

static void on_dialled(void *user, const abx__dialled *result) {
  connection *self = user;
  abx__report *report = self->net->spec.report;
  self->dial = NULL;
  if (result->outcome != ABX__DIAL_DENIED)
    abx__report_open(report, &self->entry, &self->judgement, result);
  if (result->fd >= 0) {
    remember_address(self, result);
    start_relay(self, result);
    return;
  }
  abx__report_failed_dial(report, &self->judgement.question, result);
  self->unreachable = result->outcome == ABX__DIAL_UNREACHABLE;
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
    hand_to_proxy(self);
  }
}

static bool has_room(abx__net *net, uint32_t id, const abx__question *question) {
  const char *reason = NULL;
  if (id == ABX__MAX_FLOWS)
    reason = "the box has too many open connections";
  else if (!abx__descriptors_to_spare(abx__net_link_fd(net->link), 3))
    reason = ABX__NO_DESCRIPTORS;
  if (!reason) return true;
  abx__verdict refusal = abx__gate_refusal(reason);
  abx__report_verdict(net->spec.report, question, &refusal);
  abx__report_trouble(net->spec.report, reason);
  return false;
}

bool abx__connection_request(abx__net *net, abx__message message) {
  uint32_t id = message.id, address = abx__cur_u32(&message.body);
  uint16_t port = abx__cur_u16(&message.body);
  uint16_t guest_port = abx__cur_u16(&message.body);
  if (!abx__cur_done(&message.body) || id > ABX__MAX_FLOWS) return false;
  if (id < ABX__MAX_FLOWS && net->by_id[id]) return false;
  abx__question question;
  bool may_ask =
      abx__net_question(net, ABX__TCP, address, port, &question) && has_room(net, id, &question);
  if (id == ABX__MAX_FLOWS) return true;
  connection *self = net->by_id[id] = malloc(sizeof *self);
  if (!self) return false;
  *self = (connection){.net = net,
                       .id = id,
                       .address = address,
                       .port = port,
                       .guest_port = guest_port,
                       .judgement = {question, on_verdict},
                       .guest = -1};
  abx__list_append(&net->connections, &self->node);
  if (!may_ask)
    finish(self, NULL);
  else if (abx__judge(net->spec.policy, &self->judgement))
    on_verdict(&self->judgement);
  return true;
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
    if (self->closing || !is_revoked(self, &refusal)) continue;
    abx__report_verdict(net->spec.report, &self->judgement.question, &refusal);
    finish(self, refusal.reason);
  }
}

static void note_orphan(const connection *self) {
  abx__packet syn = {.kind = ABX__PACKET_TCP,
                     .source = self->address,
                     .destination = ABX__GUEST_ADDRESS,
                     .source_port = self->port,
                     .destination_port = self->guest_port,
                     .flags = ABX__TCP_SYN};
  abx__buf_add(&self->net->orphans, &syn, sizeof syn);
}

void abx__connections_close(abx__net *net, const char *reason) {
  for (abx__node *node; (node = abx__list_pop(&net->connections));) {
    connection *self = ABX__OWNER(node, connection, node);
    if (!self->guest_ended) note_orphan(self);
    self->guest_ended = true;
    if (self->relay) abx__relay_drain(self->relay, false);
    if (self->closing)
      forget(self);
    else
      finish(self, reason);
  }
}
