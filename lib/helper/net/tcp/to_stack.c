/* Passes the guest's segments to libslirp, and acknowledges data in the guest's name. */
#include "helper/net/tcp/flow.h"

abx__packet abx__flow_for_stack(const abx__flow *flow, abx__packet segment) {
  segment.source = ABX__STACK_CLIENT;
  segment.source_port = (uint16_t)(ABX__FIRST_FLOW_PORT + flow->number);
  segment.destination = ABX__STACK_SERVER;
  segment.destination_port = ABX__STACK_PORT;
  return segment;
}

/* Gives a segment for libslirp its ack and window. Returns whether either is news. */
static bool tell_progress(abx__flow *flow, abx__packet *segment) {
  uint32_t ack = abx__early_ack_ack(&flow->early, flow->our_acked);
  if (abx__sequence_after(flow->told_ack, ack)) ack = flow->told_ack;
  uint32_t window =
      abx__sequence_after(flow->our_limit, ack) ? ABX__MIN(flow->our_limit - ack, UINT16_MAX) : 0;
  bool is_news = ack != flow->told_ack || window != flow->told_window;
  segment->ack = flow->told_ack = ack;
  segment->window = flow->told_window = (uint16_t)window;
  return is_news;
}

static abx__packet bare_ack(const abx__flow *flow) {
  return abx__flow_for_stack(
      flow,
      (abx__packet){.kind = ABX__PACKET_TCP, .flags = ABX__TCP_ACK, .sequence = flow->guest_next});
}

/* A segment from just behind libslirp's window makes it send an acknowledgement. */
void abx__flow_probe(abx__flow *flow) {
  abx__packet probe = bare_ack(flow);
  probe.sequence--;
  tell_progress(flow, &probe);
  abx__stack_input(flow->tcp->stack, &probe);
}

void abx__tcp_run_ahead(abx__tcp *tcp) {
  for (abx__node *node = tcp->acking_early.first; node; node = node->next) {
    abx__flow *flow = ABX__OWNER(node, abx__flow, acking_early_node);
    abx__packet ack = bare_ack(flow);
    while (!tcp->paused && tell_progress(flow, &ack)) abx__stack_input(tcp->stack, &ack);
  }
}

/* Cuts a segment down to what comes next in order and fits the window. */
static void follow_guest(abx__flow *flow, abx__packet *segment) {
  uint32_t end = segment->sequence + (uint32_t)segment->len;
  if (abx__sequence_after(segment->sequence, flow->guest_next) || flow->guest_sent_fin ||
      flow->guest_next - segment->sequence > 2 * ABX__MTU) {
    /* As a probe just behind the window, the segment still makes libslirp send an acknowledgement.
     */
    bool wants_answer = segment->len || segment->flags & ABX__TCP_FIN ||
                        abx__sequence_after(flow->guest_next, segment->sequence);
    segment->sequence = flow->guest_next - wants_answer;
    segment->flags &= (uint8_t)~ABX__TCP_FIN;
    abx__packet_set_payload(segment, NULL, 0);
    return;
  }
  if (abx__sequence_after(end, flow->guest_limit)) {
    end = flow->guest_limit;
    segment->flags &= (uint8_t)~ABX__TCP_FIN;
    abx__packet_set_payload(segment, segment->payload, end - segment->sequence);
  }
  if (abx__sequence_after(end, flow->guest_next)) {
    flow->sent += end - flow->guest_next;
    flow->guest_next = end;
  }
  if (segment->flags & ABX__TCP_FIN && end == flow->guest_next) {
    flow->guest_sent_fin = true;
    flow->guest_fin = ++flow->guest_next;
  }
}

/* On a closing connection each segment goes through libslirp's reassembly. In 4.7 that takes the
 * end of its list for one more segment if the next sequence number is 0, and follows a wild
 * pointer. An honest guest meets this once in 2^32 such segments. */
static bool would_crash_stack(const abx__flow *flow, const abx__packet *segment) {
  return segment->sequence + (uint32_t)segment->len == 0 &&
         (segment->len || segment->flags & ABX__TCP_FIN) &&
         (flow->we_sent_fin || !abx__stack_is_established(&flow->socket));
}

/* Returns whether the guest's ack or window has moved. */
static bool follow_ack(abx__flow *flow, const abx__packet *segment) {
  if (abx__sequence_after(flow->our_acked, segment->ack)) return false;
  uint32_t limit = segment->ack + ((uint32_t)segment->window << flow->syn.window_shift);
  bool moved = segment->ack != flow->our_acked || limit != flow->our_limit;
  flow->our_acked = segment->ack;
  flow->our_limit = limit;
  abx__early_ack_trim(&flow->early, segment->ack);
  abx__flow_update_early_ack(flow);
  if (flow->we_sent_fin && segment->ack == flow->our_next) flow->we_finished = true;
  return moved;
}

/* For data that fits the window that we offered, but not the one that libslirp last did. */
static void make_room(abx__flow *flow, const abx__packet *piece) {
  uint32_t end = piece->sequence + (uint32_t)piece->len;
  if (!flow->syn.scales || flow->state != ABX__FLOW_OPEN || piece->sequence != flow->guest_next ||
      !piece->len || !abx__sequence_after(end, flow->guest_limit) ||
      abx__sequence_after(end, flow->guest_offered))
    return;
  abx__stack_push(flow->tcp->stack, &flow->socket);
  abx__flow_probe(flow);
  if (abx__sequence_after(end, flow->guest_limit)) flow->guest_offered = flow->guest_limit;
}

/* The part from `at` on, of a size that libslirp takes. */
static abx__packet piece_of(const abx__flow *flow, const abx__packet *segment, size_t at) {
  abx__packet piece = abx__flow_for_stack(flow, *segment);
  if (segment->len <= ABX__STACK_MSS) return piece;
  piece.sequence += (uint32_t)at;
  abx__packet_set_payload(&piece, piece.payload + at, ABX__MIN(piece.len - at, ABX__STACK_MSS));
  if (at + piece.len < segment->len) piece.flags &= (uint8_t)~ABX__TCP_FIN;
  return piece;
}

void abx__flow_from_guest(abx__flow *flow, const abx__packet *from_guest) {
  abx__stack *stack = flow->tcp->stack;
  bool was_finished = flow->guest_finished, opening = flow->state == ABX__FLOW_HANDSHAKE;
  bool moved = follow_ack(flow, from_guest);
  bool opened = false;
  flow->streaming =
      flow->syn.scales && from_guest->len > ABX__STACK_MSS && !(from_guest->flags & ABX__TCP_FIN);
  for (size_t at = 0; at == 0 || at < from_guest->len; at += ABX__STACK_MSS) {
    abx__packet piece = piece_of(flow, from_guest, at);
    make_room(flow, &piece);
    follow_guest(flow, &piece);
    if (would_crash_stack(flow, &piece)) {
      abx__flow_end_soon(flow);
      break;
    }
    bool is_bare = !piece.len && piece.sequence == flow->guest_next;
    /* libslirp would take a repeated acknowledgement for a sign of packet loss. */
    if (!tell_progress(flow, &piece) && moved && is_bare) continue;
    if (flow->state == ABX__FLOW_OPEN) {
      abx__stack_input(stack, &piece);
      continue;
    }
    flow->state = ABX__FLOW_OPEN;
    if (!(opened = abx__stack_connect(stack, &piece, &flow->fd, &flow->socket))) break;
  }
  if (flow->guest_finished && !was_finished) flow->flushed = abx__stack_flush(stack, &flow->socket);
  if ((flow->guest_finished && flow->we_finished) || (opening && !opened)) abx__flow_end_soon(flow);
}
