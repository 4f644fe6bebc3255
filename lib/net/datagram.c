/* Forwards the guest's UDP datagrams and pings. An exchange is what passes between one guest port
 * (or ping identifier) and one destination. It has one verdict and one connected host socket, so
 * only that peer can answer. */
#include <errno.h>
#include <netinet/icmp6.h>
#include <netinet/in.h>
#include <stdlib.h>

#include "core/fs.h"
#include "net/dns.h"
#include "net/state.h"

enum {
  UDP_IDLE_MS = 120 * 1000,
  PING_IDLE_MS = 15 * 1000,
  MAX_EARLY_BYTES = 96 * 1024, /* held while the verdict or the lookup is awaited */
  REPLIES_PER_WAKEUP = 32,
  ECHO_HEADER = 8,
  QUIC_PORT = 443,
};

typedef struct exchange {
  abx__net *net;
  abx__node node;   /* the least recently used comes first */
  abx__packet last; /* from the guest, without its payload */
  abx__judgement judgement;
  abx__traffic_record entry;
  abx__dial *dial;
  abx__buf early;
  int fd;
  abx__address address;
  bool guarded;
  abx__watch *watch;
  abx__timer *idle;
  uint64_t sent, received;
} exchange;

static bool is_ping(const abx__packet *packet) { return packet->kind == ABX__PACKET_ICMP; }

static void finish(exchange *self, const char *reason) {
  abx__report *report = self->net->spec.report;
  if (self->dial) abx__report_open(report, &self->entry, &self->judgement, NULL);
  abx__report_close(report, &self->entry, &self->judgement.question, self->sent, self->received,
                    reason);
  abx__judge_end(&self->judgement);
  abx__dial_cancel(self->dial);
  abx__watch_free(self->watch);
  abx__timer_free(self->idle);
  abx__close(&self->fd);
  abx__buf_free(&self->early);
  abx__list_remove(&self->node);
  free(self);
}

static void bounce(abx__net *net, const abx__packet *packet, uint8_t code) {
  abx__packet error = abx__packet_unreachable(packet, code);
  if (packet->destination < INADDR_UNSPEC_GROUP) abx__net_send_packet(net, &error);
}

static void refuse(abx__net *net, const abx__packet *packet) {
  bounce(net, packet, is_ping(packet) ? ABX__UNREACHABLE_FORBIDDEN : ABX__UNREACHABLE_PORT);
}

static void on_idle(void *user) { finish(user, NULL); }

static void touch(exchange *self) {
  abx__list_remove(&self->node);
  abx__list_append(&self->net->exchanges, &self->node);
  if (self->fd >= 0)
    abx__timer_start(self->idle, is_ping(&self->last) ? PING_IDLE_MS : UDP_IDLE_MS);
}

/* Passes on an error that the network has reported for an earlier datagram. */
static void pass_error(exchange *self, int number) {
  if (number == ECONNREFUSED) bounce(self->net, &self->last, ABX__UNREACHABLE_PORT);
  if (number == EHOSTUNREACH || number == ENETUNREACH)
    bounce(self->net, &self->last, ABX__UNREACHABLE_HOST);
}

/* For a ping the kernel fills in the identifier and the checksum. */
static void transmit(exchange *self, uint32_t sequence, const uint8_t *payload, size_t len) {
  uint8_t type = abx__address_is_v4(&self->address) ? ABX__ICMP_ECHO : ICMP6_ECHO_REQUEST;
  uint8_t header[ECHO_HEADER] = {type, [6] = (uint8_t)(sequence >> 8), (uint8_t)sequence};
  struct iovec parts[] = {{header, sizeof header}, {(void *)payload, len}};
  size_t count = is_ping(&self->last) ? 2 : 1;
  struct msghdr message = {.msg_iov = parts + 2 - count, .msg_iovlen = count};
  if (sendmsg(self->fd, &message, MSG_NOSIGNAL) < 0)
    pass_error(self, errno);
  else
    self->sent += len;
}

static void deliver(exchange *self, abx__cur datagram) {
  abx__packet reply = abx__packet_reply(&self->last);
  if (is_ping(&reply)) {
    abx__cur_take(&datagram, ECHO_HEADER - 2);
    reply.type = ABX__ICMP_ECHO_REPLY;
    reply.sequence = (self->last.sequence & 0xffff0000u) | abx__cur_u16(&datagram);
  }
  if (datagram.bad || datagram.left > ABX__MAX_DATAGRAM || abx__net_link_congested(self->net->link))
    return;
  abx__packet_set_payload(&reply, datagram.at, datagram.left);
  abx__net_send_packet(self->net, &reply);
  self->received += datagram.left;
}

static void on_readable(void *user, int events) {
  (void)events;
  exchange *self = user;
  uint8_t datagram[65536];
  for (int i = 0; i < REPLIES_PER_WAKEUP; i++) {
    ssize_t len = recv(self->fd, datagram, sizeof datagram, 0);
    if (len < 0) {
      pass_error(self, errno);
      break;
    }
    deliver(self, abx__cur_of(datagram, (size_t)len));
  }
  touch(self);
}

static void begin_exchange(exchange *self, const abx__dialled *result) {
  self->fd = result->fd;
  self->address = *result->address;
  self->guarded = result->guarded;
  self->watch = abx__watch_new(self->net->ctx, self->fd, on_readable, self);
  self->idle = abx__timer_new(self->net->ctx, on_idle, self);
  if (!self->watch || !self->idle) {
    finish(self, "out of memory");
    return;
  }
  abx__watch_set(self->watch, UV_READABLE);
  touch(self);
  for (abx__cur early = abx__cur_of(self->early.data, self->early.len); early.left;) {
    uint32_t sequence = abx__cur_u32(&early);
    abx__cur payload = abx__cur_blob(&early);
    if (early.bad) break;
    transmit(self, sequence, payload.at, payload.left);
  }
  abx__buf_free(&self->early);
}

static void on_dialled(void *user, const abx__dialled *result) {
  exchange *self = user;
  abx__report *report = self->net->spec.report;
  self->dial = NULL;
  if (result->outcome != ABX__DIAL_DENIED)
    abx__report_open(report, &self->entry, &self->judgement, result);
  if (result->fd >= 0) {
    begin_exchange(self, result);
    return;
  }
  abx__report_failed_dial(report, &self->judgement.question, result);
  refuse(self->net, &self->last);
  finish(self, NULL);
}

static void on_verdict(abx__judgement *judgement) {
  exchange *self = ABX__OWNER(judgement, exchange, judgement);
  if (judgement->verdict.allowed)
    self->dial = abx__dial_start(&self->net->dialler, judgement, false, on_dialled, self);
  else
    abx__report_refusal(self->net->spec.report, &judgement->question, &judgement->verdict);
  if (self->dial) return;
  refuse(self->net, &self->last);
  finish(self, NULL);
}

static void carry(exchange *self, const abx__packet *packet) {
  self->last = *packet;
  abx__packet_set_payload(&self->last, NULL, 0);
  touch(self);
  if (self->fd >= 0) {
    transmit(self, packet->sequence, packet->payload, packet->len);
  } else if (self->early.len + packet->len <= MAX_EARLY_BYTES) {
    abx__buf_u32(&self->early, packet->sequence);
    abx__buf_blob(&self->early, packet->payload, packet->len);
  }
}

static exchange *find(abx__net *net, const abx__packet *packet) {
  for (abx__node *node = net->exchanges.last; node; node = node->previous) {
    const abx__packet *last = &ABX__OWNER(node, exchange, node)->last;
    if (last->kind == packet->kind && last->destination == packet->destination &&
        last->source_port == packet->source_port &&
        last->destination_port == packet->destination_port &&
        last->sequence >> 16 == packet->sequence >> 16)
      return ABX__OWNER(node, exchange, node);
  }
  return NULL;
}

static void start(abx__net *net, const abx__packet *packet, const abx__question *question) {
  if (net->exchanges.count >= ABX__MAX_DATAGRAM_EXCHANGES)
    finish(ABX__OWNER(net->exchanges.first, exchange, node), "too many exchanges");
  exchange *self = malloc(sizeof *self);
  if (!self) return;
  *self = (exchange){net, .judgement = {*question, on_verdict}, .fd = -1};
  carry(self, packet);
  if (abx__judge(net->spec.policy, &self->judgement)) on_verdict(&self->judgement);
}

/* DNS and QUIC would carry names and requests past the policy, so only a rule that names them lets
 * them out. Without one a query is answered here, and a browser falls back to TCP at once. */
static void sort(abx__net *net, const abx__packet *packet) {
  exchange *known = find(net, packet);
  uint16_t port = packet->destination_port;
  abx__question question;
  if (known) {
    carry(known, packet);
    return;
  }
  if (!abx__net_question(net, is_ping(packet) ? ABX__ICMP : ABX__UDP, packet->destination, port,
                         &question)) {
    refuse(net, packet);
  } else if ((port != ABX__DNS_PORT && port != QUIC_PORT) ||
             abx__policy_has_allow_rule(net->spec.policy, &question)) {
    start(net, packet, &question);
  } else if (port == ABX__DNS_PORT) {
    abx__packet_encode(abx__net_link_send(net->link, ABX__NET_QUERY, 0), packet);
  } else {
    abx__verdict refusal = abx__gate_refusal("QUIC cannot be inspected; clients fall back to TCP");
    abx__report_verdict(net->spec.report, &question, &refusal);
    refuse(net, packet);
  }
}

/* Whether a frame of the guest's could have given these fields. */
static bool is_possible(const abx__packet *packet) {
  if (packet->source != ABX__GUEST_ADDRESS) return false;
  if (!is_ping(packet)) return packet->kind == ABX__PACKET_UDP && packet->sequence == 0;
  return packet->source_port == 0 && packet->destination_port == 0;
}

bool abx__datagram_request(abx__net *net, abx__message message) {
  abx__packet packet;
  if (!abx__packet_decode(message.body, &packet) || !is_possible(&packet)) return false;
  sort(net, &packet);
  return true;
}

void abx__datagrams_recheck(abx__net *net) {
  for (abx__node *node = net->exchanges.first, *next; node; node = next) {
    exchange *self = ABX__OWNER(node, exchange, node);
    const abx__question *question = &self->judgement.question;
    abx__verdict refusal;
    next = node->next;
    if (!abx__policy_revoked(net->spec.policy, question, self->guarded ? &self->address : NULL,
                             &refusal))
      continue;
    abx__report_verdict(net->spec.report, question, &refusal);
    refuse(net, &self->last);
    finish(self, refusal.reason);
  }
}

void abx__datagrams_close(abx__net *net, const char *reason) {
  for (abx__node *node; (node = abx__list_pop(&net->exchanges));)
    finish(ABX__OWNER(node, exchange, node), reason);
}
