/* Keeps the table of TCP flows, and starts and ends each. */
#include <stdlib.h>

#include "core/fs.h"
#include "helper/net/tcp/flow.h"

enum {
  LEAST_MSS = 512,
  RESET_DEADLINE_MS = 5000, /* for a guest that does not read what precedes a reset */
};

static abx__list *bucket_of(abx__tcp *tcp, const abx__packet *segment) {
  return &tcp->buckets[(segment->source_port ^ segment->destination) % ABX__FLOW_BUCKETS];
}

static abx__flow *find(abx__tcp *tcp, const abx__packet *segment) {
  for (abx__node *node = bucket_of(tcp, segment)->first; node; node = node->next) {
    abx__flow *flow = ABX__OWNER(node, abx__flow, bucket_node);
    if (flow->syn.source_port == segment->source_port &&
        flow->syn.destination == segment->destination &&
        flow->syn.destination_port == segment->destination_port)
      return flow;
  }
  return NULL;
}

static void send_to_guest(abx__tcp *tcp, abx__packet packet) {
  tcp->events->send(tcp->user, &packet);
}

void abx__flow_update_early_ack(abx__flow *flow) {
  abx__tcp *tcp = flow->tcp;
  if (flow->early.bytes.len && !flow->acking_early_node.list)
    abx__list_append(&tcp->acking_early, &flow->acking_early_node);
  else if (!flow->early.bytes.len)
    abx__list_remove(&flow->acking_early_node);
}

static bool closed_in_order(const abx__flow *flow) {
  return flow->guest_finished && flow->we_finished && flow->flushed;
}

/* Leaves nothing of the flow in the guest or in libslirp. */
static void disconnect(abx__flow *flow) {
  abx__tcp *tcp = flow->tcp;
  abx__flow_state state = flow->state;
  if (state == ABX__FLOW_ENDED) return;
  flow->state = ABX__FLOW_ENDED;
  abx__list_remove(&flow->bucket_node);
  abx__list_remove(&flow->ending_node);
  abx__stack_forget(tcp->stack, &flow->socket);
  abx__buf_free(&flow->early.bytes);
  abx__flow_update_early_ack(flow);
  if (!flow->guest_knows) abx__flow_send_ack(flow);
  abx__list_remove(&flow->owing_node);
  if (!flow->guest_knows && !closed_in_order(flow)) {
    abx__packet reset = abx__packet_reset(&flow->syn);
    reset.sequence = flow->our_next;
    reset.ack = flow->guest_next;
    send_to_guest(tcp, reset);
  }
  if (state == ABX__FLOW_HELD) return;
  abx__packet reset = abx__flow_for_stack(
      flow,
      (abx__packet){.kind = ABX__PACKET_TCP, .flags = ABX__TCP_RST, .sequence = flow->guest_acked});
  abx__stack_input(tcp->stack, &reset);
}

/* Flows end here, outside libslirp but before the loop can show an owner its closed socket. */
static void settle(void *user) {
  abx__tcp *tcp = user;
  for (abx__node *node; (node = abx__list_pop(&tcp->ending));) {
    abx__flow *flow = ABX__OWNER(node, abx__flow, ending_node);
    disconnect(flow);
    flow->ended(flow->owner, !closed_in_order(flow));
  }
}

static void on_stack_ran(void *user) {
  abx__tcp_run_ahead(user);
  settle(user);
}

/* With segments as large as ours, libslirp never announces by itself that its window has opened. */
static void on_stack_wrote(void *user, abx__stack_socket *socket) {
  (void)user;
  abx__flow_probe(ABX__OWNER(socket, abx__flow, socket));
}

void abx__flow_end_soon(abx__flow *flow) {
  if (flow->state != ABX__FLOW_ENDED && !flow->ending_node.list)
    abx__list_append(&flow->tcp->ending, &flow->ending_node);
}

static void on_stack_closed(void *user, abx__stack_socket *socket) {
  (void)user;
  abx__flow_end_soon(ABX__OWNER(socket, abx__flow, socket));
}

static bool is_acceptable(const abx__flow *flow, const abx__packet *segment) {
  if (flow->state == ABX__FLOW_HELD ||
      (segment->flags & (ABX__TCP_SYN | ABX__TCP_ACK)) != ABX__TCP_ACK)
    return false;
  if (flow->state == ABX__FLOW_HANDSHAKE) return segment->ack == flow->our_next;
  return flow->our_next - segment->ack <= ABX__MAX_EARLY_ACK + 4 * ABX__MTU;
}

static void request(abx__tcp *tcp, const abx__packet *syn) {
  abx__flow *flow = tcp->count < ABX__MAX_FLOWS ? calloc(1, sizeof *flow) : NULL;
  if (flow) {
    do tcp->next_number = (tcp->next_number + 1) % ABX__MAX_FLOWS;
    while (tcp->by_number[tcp->next_number]);
    flow->tcp = tcp;
    flow->fd = -1;
    flow->number = (uint16_t)tcp->next_number;
    flow->syn = *syn;
    abx__packet_set_payload(&flow->syn, NULL, 0); /* the guest sends that again */
    flow->guest_next = flow->guest_acked = flow->guest_limit = syn->sequence + 1;
    flow->guest_heard = flow->guest_offered = flow->guest_next;
    tcp->by_number[flow->number] = flow;
    tcp->count++;
    abx__list_append(bucket_of(tcp, syn), &flow->bucket_node);
  } else {
    send_to_guest(tcp, abx__packet_reset(syn));
  }
  tcp->events->request(tcp->user, flow, syn);
}

void abx__tcp_input(abx__tcp *tcp, const abx__packet *segment) {
  settle(tcp);
  abx__flow *flow = find(tcp, segment);
  bool is_syn = (segment->flags & ~ABX__TCP_PSH) == ABX__TCP_SYN;
  bool is_reset = segment->flags & ABX__TCP_RST;
  if (flow && (is_reset || (is_syn && segment->sequence != flow->syn.sequence))) {
    flow->guest_knows = true;
    abx__flow_end_soon(flow);
    settle(tcp);
    flow = NULL;
  }
  if (flow) {
    if (is_acceptable(flow, segment)) abx__flow_from_guest(flow, segment);
  } else if (is_syn) {
    request(tcp, segment);
  } else if (!is_reset) {
    send_to_guest(tcp, abx__packet_reset(segment));
  }
  settle(tcp);
}

void abx__flow_own(abx__flow *flow, abx__flow_ended ended, void *owner) {
  flow->ended = ended;
  flow->owner = owner;
}

void abx__flow_accept(abx__flow *flow, int fd) {
  flow->fd = fd;
  abx__packet syn = abx__flow_for_stack(flow, flow->syn);
  syn.flags = ABX__TCP_SYN;
  syn.mss = ABX__STACK_MSS;
  while (syn.mss > flow->syn.mss && syn.mss > LEAST_MSS) syn.mss /= 2;
  syn.scales = false;
  flow->mss = syn.mss;
  flow->state = ABX__FLOW_HANDSHAKE;
  abx__stack_input(flow->tcp->stack, &syn);
}

static void on_reset_deadline(void *user) {
  abx__flow *flow = user;
  abx__flow_end_soon(flow);
  settle(flow->tcp);
}

void abx__flow_reset_at_end(abx__flow *flow) {
  abx__tcp *tcp = flow->tcp;
  if (flow->reset_at_end || flow->state == ABX__FLOW_ENDED) return;
  flow->reset_at_end = true;
  if (!flow->we_sent_fin) flow->reset_timer = abx__timer_new(tcp->ctx, on_reset_deadline, flow);
  if (flow->reset_timer) {
    abx__timer_start(flow->reset_timer, RESET_DEADLINE_MS);
  } else {
    abx__flow_end_soon(flow);
    abx__defer(tcp->ctx, &tcp->task, settle, tcp);
  }
}

void abx__flow_free(abx__flow *flow) {
  disconnect(flow);
  flow->tcp->by_number[flow->number] = NULL;
  flow->tcp->count--;
  abx__timer_free(flow->reset_timer);
  abx__close(&flow->fd);
  free(flow);
}

void abx__flow_tell_unreachable(abx__flow *flow) {
  send_to_guest(flow->tcp, abx__packet_unreachable(&flow->syn, ABX__UNREACHABLE_HOST));
  flow->guest_knows = true;
}

int abx__tcp_new(abx_ctx *ctx, const abx__tcp_events *events, void *user, abx__tcp **out,
                 abx__error *error) {
  static const abx__stack_events stack_events = {abx__tcp_from_stack, on_stack_closed,
                                                 on_stack_wrote, on_stack_ran};
  abx__tcp *tcp = calloc(1, sizeof *tcp);
  if (!tcp) return abx__fail_memory(error);
  tcp->ctx = ctx;
  tcp->events = events;
  tcp->user = user;
  tcp->ack_timer = abx__timer_new(ctx, abx__tcp_send_acks, tcp);
  int rc = tcp->ack_timer ? abx__stack_new(ctx, &stack_events, tcp, &tcp->stack, error)
                          : abx__fail_memory(error);
  if (rc < 0)
    abx__tcp_free(tcp);
  else
    *out = tcp;
  return rc;
}

void abx__tcp_free(abx__tcp *tcp) {
  if (!tcp) return;
  abx__stack_free(tcp->stack);
  abx__task_cancel(&tcp->task);
  abx__task_cancel(&tcp->acks);
  abx__timer_free(tcp->ack_timer);
  free(tcp);
}

void abx__tcp_pause(abx__tcp *tcp, bool paused) {
  tcp->paused = paused;
  abx__stack_pause(tcp->stack, paused);
}
