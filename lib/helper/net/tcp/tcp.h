/* Turns the guest's TCP connections into sockets. A SYN is held until its owner has decided. */
#pragma once

#include "loop/loop.h"
#include "net/protocol.h"

typedef struct abx__tcp abx__tcp;
typedef struct abx__flow abx__flow;

typedef struct abx__tcp_events {
  /* A packet for the guest. Must call nothing here. */
  void (*send)(void *user, const abx__packet *packet);
  /* The guest wants to connect. Must own the flow, or end it. `flow` is NULL, and the guest has
   * been refused, when there are too many. */
  void (*request)(void *user, abx__flow *flow, const abx__packet *syn);
} abx__tcp_events;

/* Nothing more will pass; free the flow. Unless `reset`, both sides have closed in order, and all
 * of the guest's bytes are in the socket. */
typedef void (*abx__flow_ended)(void *owner, bool reset);

int abx__tcp_new(abx_ctx *ctx, const abx__tcp_events *events, void *user, abx__tcp **out,
                 abx__error *error);
/* Free its flows first. */
void abx__tcp_free(abx__tcp *tcp);
void abx__tcp_input(abx__tcp *tcp, const abx__packet *segment);
/* For while the guest is not taking frames. */
void abx__tcp_pause(abx__tcp *tcp, bool paused);

/* No event comes from inside any of these. */
void abx__flow_own(abx__flow *flow, abx__flow_ended ended, void *owner);
/* Answers the SYN. Takes `fd`, the stream socket that will carry the flow's bytes. */
void abx__flow_accept(abx__flow *flow, int fd);
/* The guest will see a reset where the socket's data ends, in place of an orderly close. */
void abx__flow_reset_at_end(abx__flow *flow);
/* Unless it has ended, the guest gets a reset. */
void abx__flow_free(abx__flow *flow);
/* Refuses a flow that was not accepted with "host unreachable", in place of a reset. Free it. */
void abx__flow_tell_unreachable(abx__flow *flow);
