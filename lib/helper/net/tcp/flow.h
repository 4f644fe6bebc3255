/* Declares the TCP flow that the files of this folder share. Each flow has a number, which is its
 * source port towards libslirp, and each segment is rebuilt on its way in either direction. We
 * follow the sequence numbers to reset either side, to scale windows, and to give
 * libslirp only what it will take in order. Its queue for anything else costs a whole buffer for
 * each byte, and the link to the guest loses nothing. */
#pragma once

#include "helper/net/tcp/early_ack.h"
#include "helper/net/tcp/stack.h"
#include "helper/net/tcp/tcp.h"

enum { ABX__FLOW_BUCKETS = 1024, ABX__FIRST_FLOW_PORT = 1024 };

typedef enum abx__flow_state {
  ABX__FLOW_HELD,
  ABX__FLOW_HANDSHAKE,
  ABX__FLOW_OPEN,
  ABX__FLOW_ENDED
} abx__flow_state;

struct abx__flow {
  abx__tcp *tcp;
  abx__flow_ended ended;
  void *owner;
  int fd; /* until the handshake ends, when libslirp takes it */
  abx__node bucket_node, ending_node, owing_node, acking_early_node;
  abx__packet syn;
  abx__packet owed; /* while owing: libslirp's latest bare ack */
  abx__early_ack early;
  abx__stack_socket socket;
  abx__timer *reset_timer;
  uint16_t number;
  abx__flow_state state;

  /* From the guest: the next byte in order, libslirp's last ack, and where its window ends. */
  uint32_t guest_next, guest_acked, guest_limit;
  uint32_t guest_heard, guest_offered; /* our last ack, and where our wider window ends */
  uint32_t guest_fin;                  /* the ack that covers its FIN */
  /* To the guest: past the last byte sent, its last ack, and where its window ends. */
  uint32_t our_next, our_acked, our_limit;
  uint32_t told_ack; /* what libslirp has heard of those two */
  uint16_t told_window, mss;
  uint64_t sent;
  bool guest_sent_fin, guest_finished, flushed, we_sent_fin, we_finished;
  bool streaming;                 /* its last segment was a large one, so more will follow */
  bool reset_at_end, guest_knows; /* that the connection is over */
};

struct abx__tcp {
  abx_ctx *ctx;
  const abx__tcp_events *events;
  void *user;
  abx__stack *stack;
  abx__list ending, owing, acking_early;
  abx__task task, acks;
  abx__timer *ack_timer;
  size_t count, next_number;
  bool paused;
  abx__flow *by_number[ABX__MAX_FLOWS];
  abx__list buckets[ABX__FLOW_BUCKETS];
};

/* tcp.c */
void abx__flow_end_soon(abx__flow *flow);
/* Keeps the flow in the list `acking_early` for as long as its `early` has bytes. */
void abx__flow_update_early_ack(abx__flow *flow);

/* tcp_to_stack.c. None of these may be called from inside libslirp. */
abx__packet abx__flow_for_stack(const abx__flow *flow, abx__packet segment);
void abx__flow_from_guest(abx__flow *flow, const abx__packet *from_guest);
/* Makes libslirp say where its window stands. */
void abx__flow_probe(abx__flow *flow);
/* Acknowledges to libslirp the bytes that each flow has copied. */
void abx__tcp_run_ahead(abx__tcp *tcp);

/* tcp_to_guest.c. `user` is the abx__tcp. */
void abx__tcp_from_stack(void *user, const abx__packet *from_stack);
/* Sends the ack that is owed, if any; the second for all flows. */
void abx__flow_send_ack(abx__flow *flow);
void abx__tcp_send_acks(void *user);
