/* Each flow has a number, which is its source port towards libslirp, and each segment is rebuilt
 * on its way in either direction. We follow the sequence numbers for three reasons: to reset
 * either side, to count bytes, and to give libslirp only what it will take in order. Its queue for
 * anything else costs a whole buffer for each byte, and the link to the guest loses nothing. */
#include "net/tcp.h"

#include <stdlib.h>

#include "net/stack.h"

enum {
  BUCKETS = 1024,
  FIRST_PORT = 1024,
  LEAST_MSS = 512,
  RESET_DEADLINE_MS = 5000, /* for a guest that does not read what precedes a reset */
};

typedef enum flow_state { HELD, HANDSHAKE, OPEN, ENDED } flow_state;

struct abx__flow {
  abx__tcp *tcp;
  const abx__flow_events *events;
  void *owner;
  abx__node bucket_node, ending_node;
  abx__packet syn;
  abx__stack_socket socket;
  abx__timer *reset_timer;
  uint16_t number;
  flow_state state;

  /* From the guest: the next byte in order, libslirp's last ack, and where its window ends. */
  uint32_t guest_next, guest_acked, guest_limit;
  uint32_t guest_fin; /* the ack that covers its FIN */
  uint32_t our_next;  /* past the last byte that the guest was sent */
  uint64_t sent, received;
  bool guest_sent_fin, guest_finished, flushed, we_sent_fin, we_finished;
  bool reset_at_end, guest_knows; /* that the connection is over */
};

struct abx__tcp {
  abx_ctx *ctx;
  const abx__tcp_events *events;
  void *user;
  abx__stack *stack;
  abx__list ending;
  abx__task task;
  size_t count, next_number;
  abx__flow *by_number[ABX__MAX_FLOWS];
  abx__list buckets[BUCKETS];
};

static bool after(uint32_t a, uint32_t b) { return a != b && a - b < 0x80000000u; }

static abx__list *bucket_of(abx__tcp *tcp, const abx__packet *segment) {
  return &tcp->buckets[(segment->source_port ^ segment->destination) % BUCKETS];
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

static abx__packet for_stack(const abx__flow *flow, abx__packet segment) {
  segment.source = ABX__STACK_CLIENT;
  segment.source_port = (uint16_t)(FIRST_PORT + flow->number);
  segment.destination = ABX__STACK_SERVER;
  segment.destination_port = ABX__STACK_PORT;
  return segment;
}

static void send_to_guest(abx__tcp *tcp, abx__packet packet) {
  tcp->events->send(tcp->user, &packet);
}

static bool closed_in_order(const abx__flow *flow) {
  return flow->guest_finished && flow->we_finished && flow->flushed;
}

/* Leaves nothing of the flow in the guest or in libslirp. */
static void disconnect(abx__flow *flow) {
  abx__tcp *tcp = flow->tcp;
  flow_state state = flow->state;
  if (state == ENDED) return;
  flow->state = ENDED;
  abx__list_remove(&flow->bucket_node);
  abx__list_remove(&flow->ending_node);
  abx__stack_forget(tcp->stack, &flow->socket);
  if (!flow->guest_knows && !closed_in_order(flow)) {
    abx__packet reset = abx__packet_reset(&flow->syn);
    reset.sequence = flow->our_next;
    reset.ack = flow->guest_next;
    send_to_guest(tcp, reset);
  }
  if (state == HELD) return;
  abx__packet reset = for_stack(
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
    flow->events->ended(flow->owner, !closed_in_order(flow));
  }
}

static void end_soon(abx__flow *flow) {
  if (flow->state != ENDED && !flow->ending_node.list)
    abx__list_append(&flow->tcp->ending, &flow->ending_node);
}

static void on_stack_closed(void *user, abx__stack_socket *socket) {
  (void)user;
  end_soon(ABX__OWNER(socket, abx__flow, socket));
}

static void follow_stack(abx__flow *flow, const abx__packet *segment) {
  uint32_t end = segment->sequence + (uint32_t)segment->len;
  if (segment->flags & ABX__TCP_SYN) {
    if (flow->state == HANDSHAKE) flow->our_next = end + 1;
  } else if (after(end, flow->our_next)) {
    flow->received += end - flow->our_next;
    flow->our_next = end;
  }
  if (segment->flags & ABX__TCP_FIN && !flow->we_sent_fin) {
    flow->we_sent_fin = true;
    flow->our_next++;
  }
  if (!(segment->flags & ABX__TCP_ACK)) return;
  if (after(segment->ack, flow->guest_acked)) flow->guest_acked = segment->ack;
  if (after(segment->ack + segment->window, flow->guest_limit))
    flow->guest_limit = segment->ack + segment->window;
  if (flow->guest_sent_fin && segment->ack == flow->guest_fin) flow->guest_finished = true;
}

static void on_stack_segment(void *user, const abx__packet *from_stack) {
  abx__tcp *tcp = user;
  size_t number = (size_t)from_stack->destination_port - FIRST_PORT;
  abx__flow *flow = number < ABX__MAX_FLOWS ? tcp->by_number[number] : NULL;
  if (!flow || flow->state == HELD || flow->state == ENDED || flow->ending_node.list) return;
  if (from_stack->flags & ABX__TCP_RST) {
    end_soon(flow);
    return;
  }
  abx__packet segment = *from_stack;
  if (segment.flags & ABX__TCP_FIN && flow->reset_at_end) {
    segment.flags &= (uint8_t)~ABX__TCP_FIN;
    end_soon(flow);
  }
  follow_stack(flow, &segment);
  segment.source = flow->syn.destination;
  segment.source_port = flow->syn.destination_port;
  segment.destination = flow->syn.source;
  segment.destination_port = flow->syn.source_port;
  send_to_guest(tcp, segment);
}

/* Cuts a segment down to what comes next in order and fits the window. */
static void follow_guest(abx__flow *flow, abx__packet *segment) {
  uint32_t end = segment->sequence + (uint32_t)segment->len;
  if (after(segment->sequence, flow->guest_next) || flow->guest_sent_fin ||
      flow->guest_next - segment->sequence > 2 * ABX__MTU) {
    /* As a probe just behind the window, it still makes libslirp say where it stands. */
    bool wants_answer =
        segment->len || segment->flags & ABX__TCP_FIN || after(flow->guest_next, segment->sequence);
    segment->sequence = flow->guest_next - wants_answer;
    segment->flags &= (uint8_t)~ABX__TCP_FIN;
    abx__packet_set_payload(segment, NULL, 0);
    return;
  }
  if (after(end, flow->guest_limit)) {
    end = flow->guest_limit;
    segment->flags &= (uint8_t)~ABX__TCP_FIN;
    abx__packet_set_payload(segment, segment->payload, end - segment->sequence);
  }
  if (after(end, flow->guest_next)) {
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

static void pass_to_stack(abx__flow *flow, const abx__packet *from_guest) {
  abx__stack *stack = flow->tcp->stack;
  abx__packet segment = for_stack(flow, *from_guest);
  bool was_finished = flow->guest_finished, opening = flow->state == HANDSHAKE;
  int fd = -1;
  follow_guest(flow, &segment);
  if (would_crash_stack(flow, &segment)) {
    end_soon(flow);
    return;
  }
  if (flow->we_sent_fin && segment.ack == flow->our_next) flow->we_finished = true;
  if (opening) {
    flow->state = OPEN;
    fd = abx__stack_connect(stack, &segment, &flow->socket);
  } else {
    abx__stack_input(stack, &segment);
  }
  if (flow->guest_finished && !was_finished) flow->flushed = abx__stack_flush(stack, &flow->socket);
  if ((flow->guest_finished && flow->we_finished) || (opening && fd < 0)) end_soon(flow);
  if (fd >= 0) flow->events->opened(flow->owner, fd);
}

static bool is_acceptable(const abx__flow *flow, const abx__packet *segment) {
  if (flow->state == HELD || (segment->flags & (ABX__TCP_SYN | ABX__TCP_ACK)) != ABX__TCP_ACK)
    return false;
  if (flow->state == HANDSHAKE) return segment->ack == flow->our_next;
  return flow->our_next - segment->ack <= 4 * ABX__MTU;
}

static void request(abx__tcp *tcp, const abx__packet *syn) {
  abx__flow *flow = tcp->count < ABX__MAX_FLOWS ? calloc(1, sizeof *flow) : NULL;
  if (flow) {
    do tcp->next_number = (tcp->next_number + 1) % ABX__MAX_FLOWS;
    while (tcp->by_number[tcp->next_number]);
    flow->tcp = tcp;
    flow->number = (uint16_t)tcp->next_number;
    flow->syn = *syn;
    abx__packet_set_payload(&flow->syn, NULL, 0); /* the guest sends that again */
    flow->guest_next = flow->guest_acked = flow->guest_limit = syn->sequence + 1;
    tcp->by_number[flow->number] = flow;
    tcp->count++;
    abx__list_append(bucket_of(tcp, syn), &flow->bucket_node);
  } else {
    send_to_guest(tcp, abx__packet_reset(syn));
  }
  tcp->events->request(tcp->user, flow, syn->destination, syn->destination_port);
}

void abx__tcp_input(abx__tcp *tcp, const abx__packet *segment) {
  settle(tcp);
  abx__flow *flow = find(tcp, segment);
  bool is_syn = (segment->flags & ~ABX__TCP_PSH) == ABX__TCP_SYN;
  bool is_reset = segment->flags & ABX__TCP_RST;
  if (flow && (is_reset || (is_syn && segment->sequence != flow->syn.sequence))) {
    flow->guest_knows = true;
    end_soon(flow);
    settle(tcp);
    flow = NULL;
  }
  if (flow) {
    if (is_acceptable(flow, segment)) pass_to_stack(flow, segment);
  } else if (is_syn) {
    request(tcp, segment);
  } else if (!is_reset) {
    send_to_guest(tcp, abx__packet_reset(segment));
  }
  settle(tcp);
}

void abx__flow_own(abx__flow *flow, const abx__flow_events *events, void *owner) {
  flow->events = events;
  flow->owner = owner;
}

void abx__flow_accept(abx__flow *flow) {
  abx__packet syn = for_stack(flow, flow->syn);
  syn.flags = ABX__TCP_SYN;
  syn.mss = ABX__STACK_MSS;
  while (syn.mss > flow->syn.mss && syn.mss > LEAST_MSS) syn.mss /= 2;
  flow->state = HANDSHAKE;
  abx__stack_input(flow->tcp->stack, &syn);
}

static void on_reset_deadline(void *user) {
  abx__flow *flow = user;
  end_soon(flow);
  settle(flow->tcp);
}

void abx__flow_reset_at_end(abx__flow *flow) {
  abx__tcp *tcp = flow->tcp;
  if (flow->reset_at_end || flow->state == ENDED) return;
  flow->reset_at_end = true;
  if (!flow->we_sent_fin) flow->reset_timer = abx__timer_new(tcp->ctx, on_reset_deadline, flow);
  if (flow->reset_timer) {
    abx__timer_start(flow->reset_timer, RESET_DEADLINE_MS);
  } else {
    end_soon(flow);
    abx__defer(tcp->ctx, &tcp->task, settle, tcp);
  }
}

void abx__flow_counts(const abx__flow *flow, uint64_t *sent, uint64_t *received) {
  *sent = flow->sent;
  *received = flow->received;
}

void abx__flow_free(abx__flow *flow) {
  disconnect(flow);
  flow->tcp->by_number[flow->number] = NULL;
  flow->tcp->count--;
  abx__timer_free(flow->reset_timer);
  free(flow);
}

void abx__flow_free_unreachable(abx__flow *flow) {
  send_to_guest(flow->tcp, abx__packet_unreachable(&flow->syn, ABX__UNREACHABLE_HOST));
  flow->guest_knows = true;
  abx__flow_free(flow);
}

int abx__tcp_new(abx_ctx *ctx, const char *folder, const abx__tcp_events *events, void *user,
                 abx__tcp **out, abx__error *error) {
  static const abx__stack_events stack_events = {on_stack_segment, on_stack_closed, settle};
  abx__tcp *tcp = calloc(1, sizeof *tcp);
  if (!tcp) return abx__fail_memory(error);
  tcp->ctx = ctx;
  tcp->events = events;
  tcp->user = user;
  int rc = abx__stack_new(ctx, folder, &stack_events, tcp, &tcp->stack, error);
  if (rc < 0)
    free(tcp);
  else
    *out = tcp;
  return rc;
}

void abx__tcp_free(abx__tcp *tcp) {
  if (!tcp) return;
  abx__stack_free(tcp->stack);
  abx__task_cancel(&tcp->task);
  free(tcp);
}

void abx__tcp_pause(abx__tcp *tcp, bool paused) { abx__stack_pause(tcp->stack, paused); }
