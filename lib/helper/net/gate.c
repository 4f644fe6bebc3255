/* Implements the gate, where the guest's Ethernet frames enter the host. Every frame of the guest's
 * is parsed here, and then answered, dropped or handed on as fields. Frames for the guest are never
 * dropped, which TCP would pay for with a second's wait. When they pile up, we stop reading
 * everything that could cause more. */
#include "helper/net/gate.h"

#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>

#include "net/dns.h"

enum { LENGTH_SIZE = 4, HIGH_WATER = 1 << 20, FILLER_SIZE = ABX__MAX_FRAME / 4 * 4 + 128 };

static void update_pause(abx__gate *gate) {
  if (!gate->sock) return;
  bool paused = gate->congested || abx__net_link_congested(gate->link);
  if (paused == gate->paused) return;
  gate->paused = paused;
  abx__sock_pause(gate->sock, paused);
  abx__tcp_pause(gate->tcp, paused);
}

static void hang_up(abx__gate *gate) {
  abx__sock_free(gate->sock);
  gate->sock = NULL;
  abx__tcp_pause(gate->tcp, gate->paused = true);
}

static void flush(void *user) {
  abx__gate *gate = user;
  abx__task_cancel(&gate->flush);
  if (!gate->sock) return;
  if (gate->output.bad || gate->input.bad) {
    hang_up(gate);
    gate->ended(gate->user, "out of memory");
    return;
  }
  if (gate->output.len) abx__sock_write(gate->sock, gate->output.data, gate->output.len);
  abx__buf_clear(&gate->output);
  if (!abx__sock_backlog(gate->sock)) gate->congested = false;
  update_pause(gate);
}

static void capture(abx__gate *gate, const uint8_t *frame, size_t len) {
  if (gate->captures) abx__buf_add(abx__net_link_send(gate->link, ABX__NET_CAPTURE, 0), frame, len);
}

/* Frames are padded to whole words, for the sake of add_filler(). */
void abx__gate_send(abx__gate *gate, const abx__packet *packet) {
  if (!gate->sock) return;
  abx__buf *out = &gate->output;
  size_t start = out->len + LENGTH_SIZE;
  abx__buf_u32(out, 0);
  abx__packet_build(out, packet);
  abx__defer(gate->ctx, &gate->flush, flush, gate);
  if (out->bad) return;
  capture(gate, out->data + start, out->len - start);
  while (out->len % LENGTH_SIZE && !out->bad) abx__buf_u8(out, 0);
  uint32_t len = htonl((uint32_t)(out->len - start));
  memcpy(out->data + start - LENGTH_SIZE, &len, LENGTH_SIZE);
  if (out->len + abx__sock_backlog(gate->sock) > HIGH_WATER) gate->congested = true;
  update_pause(gate);
}

/* An earlier helper may have written only part of a frame, which the start of this completes. Each
 * word says how many bytes follow it, so whichever is then read as a length leads to the end. The
 * guest drops both frames. */
static void add_filler(abx__buf *out) {
  for (uint32_t left = FILLER_SIZE; left > 0;) abx__buf_u32(out, left -= LENGTH_SIZE);
}

void abx__gate_report_drop(abx__gate *gate, bool is_query, const char *reason) {
  abx__buf *out = abx__net_link_send(gate->link, ABX__NET_DROPPED, 0);
  abx__buf_u8(out, is_query);
  abx__buf_string(out, reason);
}

static void pass_datagram(abx__gate *gate, const abx__packet *packet) {
  if (packet->destination == ABX__GATEWAY_ADDRESS && packet->destination_port == ABX__DNS_PORT)
    abx__gate_query(gate, packet);
  else
    abx__packet_encode(abx__net_link_send(gate->link, ABX__NET_DATAGRAM, 0), packet);
}

static void answer_arp(abx__gate *gate, const abx__packet *request) {
  if (request->type != ABX__ARP_REQUEST || request->destination != ABX__GATEWAY_ADDRESS) return;
  abx__packet reply = abx__packet_reply(request);
  reply.type = ABX__ARP_REPLY;
  abx__gate_send(gate, &reply);
}

static void sort_icmp(abx__gate *gate, const abx__packet *packet) {
  if (packet->type == ABX__ICMP_UNREACHABLE) return; /* about a reply that came too late */
  if (packet->type != ABX__ICMP_ECHO || packet->code != 0) {
    abx__gate_report_drop(gate, false, "of ICMP only echo is carried");
  } else if (packet->destination == ABX__GATEWAY_ADDRESS) {
    abx__packet reply = abx__packet_reply(packet);
    reply.sequence = packet->sequence;
    abx__packet_set_payload(&reply, packet->payload, packet->len);
    abx__gate_send(gate, &reply);
  } else {
    pass_datagram(gate, packet);
  }
}

static void drop_other(abx__gate *gate, const abx__packet *packet) {
  char reason[64];
  if (packet->ethertype == ABX__ETHER_IPV4) {
    snprintf(reason, sizeof reason, "IP protocol %u is not carried", packet->protocol);
    abx__packet refusal = abx__packet_unreachable(packet, ABX__UNREACHABLE_PROTOCOL);
    if (packet->destination < INADDR_UNSPEC_GROUP) abx__gate_send(gate, &refusal);
  } else {
    snprintf(reason, sizeof reason, "ethertype 0x%04x is not carried", packet->ethertype);
  }
  abx__gate_report_drop(gate, false, reason);
}

static void sort_frame(abx__gate *gate, const uint8_t *frame, size_t len) {
  abx__packet packet;
  capture(gate, frame, len);
  const char *fault = abx__packet_parse(frame, len, &packet);
  if (!fault && packet.ethertype == ABX__ETHER_IPV4 && packet.source != ABX__GUEST_ADDRESS)
    fault = "the source address is not the guest's";
  if (fault)
    abx__gate_report_drop(gate, false, fault);
  else if (packet.kind == ABX__PACKET_TCP)
    abx__tcp_input(gate->tcp, &packet);
  else if (packet.kind == ABX__PACKET_UDP)
    pass_datagram(gate, &packet);
  else if (packet.kind == ABX__PACKET_ICMP)
    sort_icmp(gate, &packet);
  else if (packet.kind == ABX__PACKET_ARP)
    answer_arp(gate, &packet);
  else
    drop_other(gate, &packet);
}

/* An earlier helper may have read only part of a frame. Returns how many bytes cannot be the start
 * of a well-formed one from the guest. */
static size_t find_frame(abx__gate *gate, const uint8_t *data, size_t len) {
  static const uint8_t guest_mac[6] = ABX__GUEST_MAC;
  for (size_t used = 0;; used++) {
    abx__cur in = abx__cur_of(data + used, len - used);
    uint32_t size = abx__cur_u32(&in);
    if (in.left < 2 * sizeof guest_mac) return used;
    if (size > ABX__MAX_FRAME || memcmp(in.at + sizeof guest_mac, guest_mac, sizeof guest_mac) != 0)
      continue;
    if (in.left < size) return used;
    if (abx__packet_parse(in.at, size, &(abx__packet){0})) continue;
    gate->seeks_frame = false;
    return used;
  }
}

/* Returns how many bytes are dealt with. */
static size_t read_frames(abx__gate *gate, const uint8_t *data, size_t len) {
  size_t used = gate->seeks_frame ? find_frame(gate, data, len) : 0;
  while (!gate->seeks_frame) {
    abx__cur in = abx__cur_of(data + used, len - used);
    uint32_t size = abx__cur_u32(&in);
    if (size > ABX__LONGEST_FRAME) {
      abx__buf_u32(abx__net_link_send(gate->link, ABX__NET_NONSENSE, 0), size);
      hang_up(gate);
      return len;
    }
    const uint8_t *frame = abx__cur_take(&in, size);
    if (!frame) break;
    sort_frame(gate, frame, size);
    used += LENGTH_SIZE + size;
  }
  return used;
}

static void on_data(void *user, const uint8_t *data, size_t len) {
  abx__gate *gate = user;
  abx__buf *input = &gate->input;
  if (input->len) {
    abx__buf_add(input, data, len);
    abx__buf_consume(input, read_frames(gate, input->data, input->len));
  } else {
    size_t used = read_frames(gate, data, len);
    if (used < len) abx__buf_add(input, data + used, len - used);
  }
  flush(gate);
}

/* The reason is reported when the VM exits. */
static void on_end(void *user) { hang_up(user); }

static void on_error(void *user, int number) {
  (void)number;
  hang_up(user);
}

static bool take_frames(abx__gate *gate, abx__cur body) {
  static const abx__sock_events events = {on_data, on_end, flush, on_error};
  uint8_t flags = abx__cur_u8(&body);
  hang_up(gate);
  abx__buf_free(&gate->input);
  abx__buf_free(&gate->output);
  gate->captures = flags & ABX__FRAMES_CAPTURED;
  gate->seeks_frame = flags & ABX__FRAMES_RESUMED;
  if (flags & ABX__FRAMES_RESUMED) add_filler(&gate->output);
  gate->sock = abx__sock_new(gate->ctx, abx__net_link_take(gate->link), &events, gate);
  flush(gate);
  return gate->sock != NULL;
}

/* Datagrams are dropped while the guest takes no frames, since nothing else holds them back. */
static bool take_packet(abx__gate *gate, abx__message message) {
  abx__packet packet;
  if (!abx__packet_decode(message.body, &packet)) return false;
  if (message.kind == ABX__NET_QUERY)
    abx__gate_query(gate, &packet);
  else if (!gate->congested)
    abx__gate_send(gate, &packet);
  return true;
}

static bool on_message(void *user, abx__message message) {
  abx__gate *gate = user;
  switch (message.kind) {
    case ABX__NET_FRAMES:
      return take_frames(gate, message.body);
    case ABX__NET_ANSWER:
      return abx__gate_answer(gate, message.body);
    case ABX__NET_QUERY:
    case ABX__NET_PACKET:
      return take_packet(gate, message);
    case ABX__NET_PING:
      abx__net_link_send(gate->link, ABX__NET_PONG, 0);
      return true;
    default:
      return abx__gate_obey(gate, message);
  }
}

static void on_link_drained(void *user) { update_pause(user); }

static void on_link_ended(void *user, const char *fault) {
  abx__gate *gate = user;
  hang_up(gate);
  gate->ended(gate->user, fault);
}

static void on_segment(void *user, const abx__packet *packet) { abx__gate_send(user, packet); }

int abx__gate_new(abx_ctx *ctx, int link, size_t max_flows,
                  void (*ended)(void *user, const char *fault), void *user, abx__gate **out,
                  abx__error *error) {
  static const abx__tcp_events tcp_events = {on_segment, abx__gate_request};
  static const abx__net_link_events link_events = {on_message, on_link_drained, on_link_ended,
                                                   .is_helper = true};
  abx__gate *gate = calloc(1, sizeof *gate);
  if (!gate) return abx__fail_memory(error);
  gate->ctx = gate->frontends.ctx = ctx;
  gate->max_flows = max_flows;
  gate->ended = ended;
  gate->user = user;
  gate->link = abx__net_link_new(ctx, link, &link_events, gate);
  int rc = gate->link ? abx__tcp_new(ctx, &tcp_events, gate, &gate->tcp, error)
                      : abx__fail_memory(error);
  if (rc < 0)
    abx__gate_free(gate);
  else
    *out = gate;
  return rc;
}

void abx__gate_free(abx__gate *gate) {
  if (!gate) return;
  abx__sock_free(gate->sock);
  gate->sock = NULL;
  abx__gate_close_all(gate);
  abx__frontends_close(&gate->frontends);
  abx__tcp_free(gate->tcp);
  abx__net_link_free(gate->link);
  abx__task_cancel(&gate->flush);
  abx__buf_free(&gate->input);
  abx__buf_free(&gate->output);
  free(gate);
}
