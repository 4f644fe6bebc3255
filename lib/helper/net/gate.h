/* Declares the network helper's end of a guest's network: the gate, and what it sorts frames into.
 * It decides nothing. It tells the owner what the guest wants, and does as it is told. */
#pragma once

#include "helper/http/frontend.h"
#include "helper/net/tcp/tcp.h"
#include "loop/sock.h"
#include "net/link.h"

enum { ABX__DESCRIPTORS_PER_FLOW = 4 };

typedef struct abx__gate {
  abx_ctx *ctx;
  void (*ended)(void *user, const char *fault);
  void *user;
  abx__net_link *link;
  abx__tcp *tcp;
  abx__frontends frontends;
  struct abx__gate_connection *by_id[ABX__MAX_FLOWS];
  size_t max_flows;

  abx__sock *sock; /* of frames; NULL before the owner has sent it, and once the guest has gone */
  abx__buf input, output;
  abx__task flush;
  bool congested; /* the guest is not taking its frames */
  bool paused, captures, seeks_frame;
} abx__gate;

/* Takes `link`, the socket to the owner. `ended` says that the gate can go on no longer, with a
 * NULL `fault` because the owner has hung up. It must not free the gate. */
int abx__gate_new(abx_ctx *ctx, int link, size_t max_flows,
                  void (*ended)(void *user, const char *fault), void *user, abx__gate **out,
                  abx__error *error);
/* Accepts NULL. */
void abx__gate_free(abx__gate *gate);

void abx__gate_send(abx__gate *gate, const abx__packet *packet);
void abx__gate_report_drop(abx__gate *gate, bool is_query, const char *reason);

/* query.c: DNS. */
void abx__gate_query(abx__gate *gate, const abx__packet *packet);
bool abx__gate_answer(abx__gate *gate, abx__cur body);

/* connection.c: TCP. */
void abx__gate_request(void *gate, abx__flow *flow, const abx__packet *syn);
/* Takes the owner's message about a connection. */
bool abx__gate_obey(abx__gate *gate, abx__message message);
void abx__gate_close_all(abx__gate *gate);
