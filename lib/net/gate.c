/* Implements the gate, where the guest's Ethernet frames enter the host. Every frame of the guest's
 * is parsed here, and then answered, dropped or handed on as fields. Frames for the guest are never
 * dropped, which TCP would pay for with a second's wait. When they pile up, we stop reading
 * everything that could cause more. */
#include "net/gate.h"

#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { LENGTH_SIZE = 4, HIGH_WATER = 1 << 20, LONGEST_FRAME = 128 * 1024 };

static void set_congested(abx__net *net, bool congested) {
  if (net->congested == congested) return;
  net->congested = congested;
  abx__sock_pause(net->sock, congested);
  abx__tcp_pause(net->tcp, congested);
}

static void hang_up(abx__net *net) {
  abx__sock_free(net->sock);
  net->sock = NULL;
  abx__tcp_pause(net->tcp, true);
}

static void fail(abx__net *net, const abx__error *error) {
  hang_up(net);
  net->spec.failed(net->spec.user, error);
}

static void flush(void *user) {
  abx__net *net = user;
  abx__error error;
  abx__task_cancel(&net->flush);
  if (abx__pcap_flush(net->spec.pcap, &error) < 0)
    abx__report_trouble(net->spec.report, error.text);
  if (!net->sock) return;
  if (net->output.bad || net->input.bad) {
    abx__fail_memory(&error);
    fail(net, &error);
    return;
  }
  if (net->output.len) abx__sock_write(net->sock, net->output.data, net->output.len);
  abx__buf_clear(&net->output);
  if (!abx__sock_backlog(net->sock)) set_congested(net, false);
}

void abx__gate_send(abx__net *net, const abx__packet *packet) {
  if (!net->sock) return;
  abx__buf *out = &net->output;
  size_t start = out->len + LENGTH_SIZE;
  abx__buf_u32(out, 0);
  abx__packet_build(out, packet);
  abx__defer(net->ctx, &net->flush, flush, net);
  if (out->bad) return;
  uint32_t len = htonl((uint32_t)(out->len - start));
  memcpy(out->data + start - LENGTH_SIZE, &len, LENGTH_SIZE);
  abx__pcap_add(net->spec.pcap, out->data + start, out->len - start);
  if (out->len + abx__sock_backlog(net->sock) > HIGH_WATER) set_congested(net, true);
}

bool abx__gate_question(abx__net *net, abx__protocol protocol, uint32_t address, uint16_t port,
                        abx__question *out) {
  *out = (abx__question){.hook = ABX__ON_CONNECT, .protocol = protocol, .port = port};
  out->host = abx__names_find(net->spec.names, address);
  if (!out->host) out->address = abx__address_v4(address);
  const char *reason = NULL;
  if (address == ABX__GATEWAY_ADDRESS)
    reason = "the gateway is not the host, which only a rule with `to` can reach";
  else if (!out->host && abx__is_stand_in(address))
    reason = "no name has this stand-in address";
  else if (IN_MULTICAST(address) || address == INADDR_BROADCAST)
    reason = "multicast and broadcast are not carried";
  else if (protocol != ABX__ICMP && port == 0)
    reason = "port 0 is not carried";
  if (!reason) return true;
  abx__verdict refusal = abx__gate_refusal(reason);
  abx__report_verdict(net->spec.report, out, &refusal);
  return false;
}

static void answer_arp(abx__net *net, const abx__packet *request) {
  if (request->type != ABX__ARP_REQUEST || request->destination != ABX__GATEWAY_ADDRESS) return;
  abx__packet reply = abx__packet_reply(request);
  reply.type = ABX__ARP_REPLY;
  abx__gate_send(net, &reply);
}

static void sort_icmp(abx__net *net, const abx__packet *packet) {
  if (packet->type == ABX__ICMP_UNREACHABLE) return; /* about a reply that came too late */
  if (packet->type != ABX__ICMP_ECHO || packet->code != 0) {
    abx__report_dropped(net->spec.report, "connect", "of ICMP only echo is carried");
  } else if (packet->destination == ABX__GATEWAY_ADDRESS) {
    abx__packet reply = abx__packet_reply(packet);
    reply.sequence = packet->sequence;
    abx__packet_set_payload(&reply, packet->payload, packet->len);
    abx__gate_send(net, &reply);
  } else {
    abx__datagram_input(net, packet);
  }
}

static void drop_other(abx__net *net, const abx__packet *packet) {
  char reason[64];
  if (packet->ethertype == ABX__ETHER_IPV4) {
    snprintf(reason, sizeof reason, "IP protocol %u is not carried", packet->protocol);
    abx__packet refusal = abx__packet_unreachable(packet, ABX__UNREACHABLE_PROTOCOL);
    if (packet->destination < INADDR_UNSPEC_GROUP) abx__gate_send(net, &refusal);
  } else {
    snprintf(reason, sizeof reason, "ethertype 0x%04x is not carried", packet->ethertype);
  }
  abx__report_dropped(net->spec.report, "connect", reason);
}

static void sort_frame(abx__net *net, const uint8_t *frame, size_t len) {
  abx__packet packet;
  abx__pcap_add(net->spec.pcap, frame, len);
  const char *fault = abx__packet_parse(frame, len, &packet);
  if (!fault && packet.ethertype == ABX__ETHER_IPV4 && packet.source != ABX__GUEST_ADDRESS)
    fault = "the source address is not the guest's";
  if (fault)
    abx__report_dropped(net->spec.report, "connect", fault);
  else if (packet.kind == ABX__PACKET_TCP)
    abx__tcp_input(net->tcp, &packet);
  else if (packet.kind == ABX__PACKET_UDP)
    abx__datagram_input(net, &packet);
  else if (packet.kind == ABX__PACKET_ICMP)
    sort_icmp(net, &packet);
  else if (packet.kind == ABX__PACKET_ARP)
    answer_arp(net, &packet);
  else
    drop_other(net, &packet);
}

/* Returns how many bytes were whole frames. */
static size_t read_frames(abx__net *net, const uint8_t *data, size_t len) {
  for (size_t used = 0;;) {
    abx__cur in = abx__cur_of(data + used, len - used);
    uint32_t size = abx__cur_u32(&in);
    if (size > LONGEST_FRAME) {
      abx__error error;
      abx__fail(&error, ABX_EGUEST, "the guest's network sent nonsense: a frame of %u bytes", size);
      fail(net, &error);
      return len;
    }
    const uint8_t *frame = abx__cur_take(&in, size);
    if (!frame) return used;
    sort_frame(net, frame, size);
    used += LENGTH_SIZE + size;
  }
}

static void on_data(void *user, const uint8_t *data, size_t len) {
  abx__net *net = user;
  abx__buf *input = &net->input;
  if (input->len) {
    abx__buf_add(input, data, len);
    abx__buf_consume(input, read_frames(net, input->data, input->len));
  } else {
    size_t used = read_frames(net, data, len);
    if (used < len) abx__buf_add(input, data + used, len - used);
  }
  flush(net);
}

/* The reason is reported when the VM exits. */
static void on_end(void *user) { hang_up(user); }

static void on_error(void *user, int number) {
  (void)number;
  hang_up(user);
}

static void on_segment(void *user, const abx__packet *packet) { abx__gate_send(user, packet); }

static void on_rules_changed(abx__policy_watcher *watcher) {
  abx__net *net = ABX__OWNER(watcher, abx__net, watcher);
  abx__connections_recheck(net);
  abx__datagrams_recheck(net);
}

static const abx__sock_events sock_events = {on_data, on_end, flush, on_error};

int abx__net_reconnect(abx__net *net, int frames, abx__error *error) {
  hang_up(net);
  abx__buf_free(&net->input);
  abx__buf_free(&net->output);
  if (!(net->sock = abx__sock_new(net->ctx, frames, &sock_events, net)))
    return abx__fail_memory(error);
  net->congested = false;
  abx__tcp_pause(net->tcp, false);
  return 0;
}

static int start(abx__net *net, int frames, abx__error *error) {
  static const abx__tcp_events tcp_events = {on_segment, abx__connection_request};
  abx__policy *policy = net->spec.policy;
  net->sock = abx__sock_new(net->ctx, frames, &sock_events, net);
  if (!net->sock) return abx__fail_memory(error);
  if (!abx__policy_settings(policy)->no_proxy)
    ABX__TRY(abx__upstream_proxies_load(&net->dialler.proxies, abx__policy_proxy(policy), error));
  ABX__TRY(abx__tcp_new(net->ctx, net->spec.folder, &tcp_events, net, &net->tcp, error));
  net->watcher.changed = on_rules_changed;
  abx__policy_watch(policy, &net->watcher);
  return 0;
}

int abx__net_new(abx_ctx *ctx, int frames, const abx__net_spec *spec, abx__net **out,
                 abx__error *error) {
  abx__net *net = malloc(sizeof *net);
  if (!net) {
    close(frames);
    return abx__fail_memory(error);
  }
  *net = (abx__net){ctx, *spec, .dialler = {spec->policy, .resolver = {ctx}}};
  int rc = start(net, frames, error);
  if (rc < 0)
    abx__net_free(net);
  else
    *out = net;
  return rc;
}

void abx__net_free(abx__net *net) {
  if (!net) return;
  abx__sock_free(net->sock);
  net->sock = NULL;
  abx__list_remove(&net->watcher.node);
  abx__lookups_close(net);
  abx__datagrams_close(net);
  abx__connections_close(net);
  abx__tcp_free(net->tcp);
  abx__resolver_close(&net->dialler.resolver);
  abx__upstream_proxies_free(&net->dialler.proxies);
  abx__task_cancel(&net->flush);
  abx__buf_free(&net->input);
  abx__buf_free(&net->output);
  free(net);
}
