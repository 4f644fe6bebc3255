/* Turns the guest's TCP connections into sockets. A SYN is held until its owner has decided. */
#pragma once

#include "loop/loop.h"
#include "net/packet.h"

enum { ABX__MAX_FLOWS = 2048 };

typedef struct abx__tcp abx__tcp;
typedef struct abx__flow abx__flow;

typedef struct abx__tcp_events {
  /* A packet for the guest. Must call nothing here. */
  void (*send)(void *user, const abx__packet *packet);
  /* The guest wants to connect. Must own the flow, or end it. `flow` is NULL, and the guest has
   * been refused, when there are too many. */
  void (*request)(void *user, abx__flow *flow, uint32_t address, uint16_t port);
} abx__tcp_events;

typedef struct abx__flow_events {
  /* The handshake is over. Takes `fd`. */
  void (*opened)(void *owner, int fd);
  /* Nothing more will pass; free the flow. Unless `reset`, both sides have closed in order, and the
   * socket may still hold the last of the guest's bytes. */
  void (*ended)(void *owner, bool reset);
  /* How many bytes it could take from the socket at once. Must call nothing here. */
  size_t (*room)(void *owner);
} abx__flow_events;

int abx__tcp_new(abx_ctx *ctx, const char *folder, const abx__tcp_events *events, void *user,
                 abx__tcp **out, abx__error *error);
/* Free its flows first. */
void abx__tcp_free(abx__tcp *tcp);
void abx__tcp_input(abx__tcp *tcp, const abx__packet *segment);
/* For while the guest is not taking frames. */
void abx__tcp_pause(abx__tcp *tcp, bool paused);

/* No event comes from inside any of these. */
void abx__flow_own(abx__flow *flow, const abx__flow_events *events, void *owner);
/* Answers the SYN. */
void abx__flow_accept(abx__flow *flow);
/* The guest will see a reset where the socket's data ends, in place of an orderly close. */
void abx__flow_reset_at_end(abx__flow *flow);
/* Bytes from the guest and to it. */
void abx__flow_counts(const abx__flow *flow, uint64_t *sent, uint64_t *received);
/* Unless it has ended, the guest gets a reset. */
void abx__flow_free(abx__flow *flow);
/* Frees a flow that was not accepted, and tells the guest that the host is unreachable. */
void abx__flow_free_unreachable(abx__flow *flow);
