/* Passes libslirp's segments to the guest. libslirp cannot scale windows, so we do: to its own we
 * add the room in the socket behind it. */
#include "helper/net/tcp/flow.h"

enum { OUR_SHIFT = 5, ACK_DELAY_MS = 2 };

/* Sends a segment of libslirp's, with the flow's addresses and our window. */
static void pass_to_guest(abx__flow *flow, abx__packet segment) {
  abx__list_remove(&flow->owing_node);
  segment.source = flow->syn.destination;
  segment.source_port = flow->syn.destination_port;
  segment.destination = flow->syn.source;
  segment.destination_port = flow->syn.source_port;
  if (segment.flags & ABX__TCP_SYN) {
    segment.mss = ABX__MTU - 40;
    segment.scales = flow->syn.scales;
    segment.window_shift = OUR_SHIFT;
  } else if (flow->syn.scales) {
    size_t window = segment.window;
    if (flow->state == ABX__FLOW_OPEN && flow->sent >= ABX__STACK_MSS)
      window += abx__stack_room(&flow->socket);
    window = ABX__MIN(window, (size_t)UINT16_MAX << OUR_SHIFT);
    flow->guest_heard = segment.ack;
    flow->guest_offered = segment.ack + (uint32_t)window;
    segment.window = (uint16_t)(window >> OUR_SHIFT);
  }
  flow->tcp->events->send(flow->tcp->user, &segment);
}

void abx__flow_send_ack(abx__flow *flow) {
  if (flow->owing_node.list) pass_to_guest(flow, flow->owed);
}

void abx__tcp_send_acks(void *user) {
  abx__tcp *tcp = user;
  abx__timer_stop(tcp->ack_timer);
  while (tcp->owing.first) abx__flow_send_ack(ABX__OWNER(tcp->owing.first, abx__flow, owing_node));
}

/* Each frame costs the guest an interrupt. So a flow gets one bare ack per loop iteration, and
 * in an upload that may wait until the guest has used half of its window. */
static bool may_delay_ack(const abx__flow *flow) {
  uint32_t covered = flow->owed.ack - flow->guest_heard;
  return flow->streaming && covered > 0 &&
         abx__sequence_after(flow->guest_offered, flow->owed.ack) &&
         covered < flow->guest_offered - flow->owed.ack;
}

static void owe_ack(abx__flow *flow, const abx__packet *ack) {
  abx__tcp *tcp = flow->tcp;
  flow->owed = *ack;
  if (!tcp->owing.first) abx__timer_start(tcp->ack_timer, ACK_DELAY_MS);
  if (!flow->owing_node.list) abx__list_append(&tcp->owing, &flow->owing_node);
  if (!may_delay_ack(flow)) abx__defer(tcp->ctx, &tcp->acks, abx__tcp_send_acks, tcp);
}

/* A full segment starts early acknowledgement. */
static void keep_new_bytes(abx__flow *flow, const abx__packet *segment, size_t len) {
  bool may_start = flow->syn.scales && len == flow->mss &&
                   flow->tcp->acking_early.count < ABX__MAX_EARLY_ACK_FLOWS;
  if (!flow->acking_early_node.list && !may_start) return;
  abx__early_ack_keep(&flow->early, flow->our_next, segment->payload + segment->len - len, len);
  abx__flow_update_early_ack(flow);
}

/* libslirp has gone back as far as it can. What the guest lacks before that comes from our copy. */
static void resend_from_copy(abx__flow *flow, abx__packet segment) {
  if (!abx__sequence_after(flow->told_ack, flow->our_acked)) return;
  size_t total = flow->told_ack - flow->our_acked;
  segment.flags = ABX__TCP_ACK;
  for (size_t at = 0; at < total && !flow->tcp->paused; at += segment.len) {
    segment.sequence = flow->our_acked + (uint32_t)at;
    abx__packet_set_payload(&segment, flow->early.bytes.data + at, ABX__MIN(total - at, flow->mss));
    pass_to_guest(flow, segment);
  }
}

static void follow_stack(abx__flow *flow, const abx__packet *segment) {
  uint32_t end = segment->sequence + (uint32_t)segment->len;
  if (segment->flags & ABX__TCP_SYN) {
    if (flow->state == ABX__FLOW_HANDSHAKE) {
      flow->our_acked = flow->our_limit = flow->told_ack = end;
      flow->our_next = end + 1;
    }
  } else if (abx__sequence_after(end, flow->our_next)) {
    if (end - flow->our_next <= segment->len) keep_new_bytes(flow, segment, end - flow->our_next);
    flow->our_next = end;
  }
  if (segment->flags & ABX__TCP_FIN && !flow->we_sent_fin) {
    flow->we_sent_fin = true;
    flow->our_next++;
  }
  if (!(segment->flags & ABX__TCP_ACK)) return;
  if (abx__sequence_after(segment->ack, flow->guest_acked)) flow->guest_acked = segment->ack;
  if (abx__sequence_after(segment->ack + segment->window, flow->guest_limit))
    flow->guest_limit = segment->ack + segment->window;
  if (flow->guest_sent_fin && segment->ack == flow->guest_fin) flow->guest_finished = true;
}

void abx__tcp_from_stack(void *user, const abx__packet *from_stack) {
  abx__tcp *tcp = user;
  size_t number = (size_t)from_stack->destination_port - ABX__FIRST_FLOW_PORT;
  abx__flow *flow = number < ABX__MAX_FLOWS ? tcp->by_number[number] : NULL;
  if (!flow || flow->state == ABX__FLOW_HELD || flow->state == ABX__FLOW_ENDED ||
      flow->ending_node.list)
    return;
  if (from_stack->flags & ABX__TCP_RST) {
    abx__flow_end_soon(flow);
    return;
  }
  abx__packet segment = *from_stack;
  if (segment.flags & ABX__TCP_FIN && flow->reset_at_end) {
    segment.flags &= (uint8_t)~ABX__TCP_FIN;
    abx__flow_end_soon(flow);
  }
  if (segment.len && segment.sequence == flow->told_ack && segment.sequence != flow->our_next)
    resend_from_copy(flow, segment);
  follow_stack(flow, &segment);
  if (segment.len || segment.flags != ABX__TCP_ACK)
    pass_to_guest(flow, segment);
  else
    owe_ack(flow, &segment);
}
