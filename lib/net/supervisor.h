/* Keeps a network helper running for a box. One that ends, stalls or breaks the protocol is
 * reported and replaced, a bounded number of times. After that the box has no network. */
#pragma once

#include "net/net.h"

typedef struct abx__net_supervisor abx__net_supervisor;

/* Takes `frames`, also when it fails. It does not wait for the helper to be ready. `ended` gets one
 * line for the user. */
int abx__net_supervise(abx_ctx *ctx, abx__net *net, int frames,
                       void (*ended)(void *user, const char *text), void *user,
                       abx__net_supervisor **out, abx__error *error);
/* Goes on over `frames`, which it takes. The frames that were on the old socket are lost. */
int abx__net_reconnect(abx__net_supervisor *supervisor, int frames, abx__error *error);
/* Kills the helper. Call it just after freeing the network. Accepts NULL. */
void abx__net_supervisor_free(abx__net_supervisor *supervisor);
