/* Declares the internal types of the owner's end of the network, and its three kinds of traffic. */
#pragma once

#include "net/link.h"
#include "net/net.h"

enum { ABX__MAX_WAITING_LOOKUPS = 256, ABX__MAX_DATAGRAM_EXCHANGES = 512 };

struct abx__net {
  abx_ctx *ctx;
  abx__net_spec spec;
  abx__dialler dialler;
  abx__policy_watcher watcher;
  abx__list lookups, connections, exchanges;
  struct abx__connection *by_id[ABX__MAX_FLOWS];
  abx__buf orphans; /* of abx__packet: a SYN for each connection that was lost with a helper */
  abx__task write_capture;

  abx__net_link *link; /* NULL between helpers, when nothing is under way */
  void (*lost)(void *user, const char *fault);
  void *lost_user;
  bool answered, stopping;
};

void abx__net_send_packet(abx__net *net, const abx__packet *packet);
/* Fills in a connect question. False, and recorded, for an address that leads nowhere. */
bool abx__net_question(abx__net *net, abx__protocol protocol, uint32_t address, uint16_t port,
                       abx__question *out);

/* Those that take a message return false if it makes no sense. */

/* lookup.c: DNS, answered here. */
bool abx__lookup_request(abx__net *net, abx__message message);
void abx__lookups_close(abx__net *net);

/* connection.c: TCP. */
bool abx__connection_request(abx__net *net, abx__message message);
bool abx__connection_ended(abx__net *net, abx__message message);
void abx__connections_recheck(abx__net *net);
void abx__connections_close(abx__net *net, const char *reason);

/* datagram.c: UDP and ping. */
bool abx__datagram_request(abx__net *net, abx__message message);
void abx__datagrams_recheck(abx__net *net);
void abx__datagrams_close(abx__net *net, const char *reason);
