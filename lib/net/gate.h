/* Declares the network's internal types: the gate, and the three kinds of traffic that it sorts
 * frames into. */
#pragma once

#include "loop/sock.h"
#include "net/net.h"
#include "net/tcp/tcp.h"

enum { ABX__MAX_WAITING_LOOKUPS = 256, ABX__MAX_DATAGRAM_EXCHANGES = 512 };

struct abx__net {
  abx_ctx *ctx;
  abx__net_spec spec;
  abx__dialler dialler;
  abx__policy_watcher watcher;
  abx__tcp *tcp;
  abx__list lookups, connections, exchanges;

  abx__sock *sock; /* NULL once the guest has gone */
  abx__buf input, output;
  abx__task flush;
  bool congested; /* the guest is not taking its frames */
};

void abx__gate_send(abx__net *net, const abx__packet *packet);
/* Fills in a connect question. False, and recorded, for an address that leads nowhere. */
bool abx__gate_question(abx__net *net, abx__protocol protocol, uint32_t address, uint16_t port,
                        abx__question *out);

/* lookup.c: DNS, answered here. */
void abx__lookup_input(abx__net *net, const abx__packet *packet);
void abx__lookups_close(abx__net *net);

/* connection.c: TCP. */
void abx__connection_request(void *net, abx__flow *flow, uint32_t address, uint16_t port);
void abx__connections_recheck(abx__net *net);
void abx__connections_close(abx__net *net);

/* datagram.c: UDP and ping. */
void abx__datagram_input(abx__net *net, const abx__packet *packet);
void abx__datagrams_recheck(abx__net *net);
void abx__datagrams_close(abx__net *net);
