/* Declares the owner's end of a guest's network. It hears from a helper what the guest wants, asks
 * the policy, dials and keeps the log. It needs no box. */
#pragma once

#include "http/http.h"
#include "net/names.h"
#include "net/pcap.h"
#include "net/report.h"

typedef struct abx__net abx__net;

/* Its pointers are borrowed for the life of the network. */
typedef struct abx__net_spec {
  abx__policy *policy;
  abx__http *http;
  abx__names *names;
  abx__report *report;
  abx__pcap *pcap; /* may be NULL */
  /* The frame stream has turned to nonsense, and is no longer read. Must not free the network. */
  void (*failed)(void *user, const abx__error *error);
  void *user;
} abx__net_spec;

int abx__net_new(abx_ctx *ctx, const abx__net_spec *spec, abx__net **out, abx__error *error);
/* Resets each open connection. Accepts NULL. */
void abx__net_free(abx__net *net);

/* Takes `link`, a socket to a new helper, also when it fails. `lost` comes from the loop if that
 * helper hangs up, or with a `fault` if it breaks the protocol. It must call abx__net_detach(). */
int abx__net_attach(abx__net *net, int link, void (*lost)(void *user, const char *fault),
                    void *user, abx__error *error);
/* Ends all that the helper had under way, if there is one. The next resets it in the guest. */
void abx__net_detach(abx__net *net);
/* Gives the helper a copy of `frames`, on which each frame follows its length, a big-endian u32.
 * `resumed` says that an earlier helper has used it. */
int abx__net_give_frames(abx__net *net, int frames, bool resumed, abx__error *error);
/* Asks the helper for a sign of life. Returns whether it has given one since the last call. */
bool abx__net_ping(abx__net *net);
