/* Declares a guest's whole network, behind one socket of Ethernet frames. It needs no box. */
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
  abx__pcap *pcap;    /* may be NULL */
  const char *folder; /* a private one; used only while starting */
  /* The frame stream has turned to nonsense, and is no longer read. Must not free the network. */
  void (*failed)(void *user, const abx__error *error);
  void *user;
} abx__net_spec;

/* Takes `frames`, also when it fails. Each frame on it follows its length, a big-endian u32. */
int abx__net_new(abx_ctx *ctx, int frames, const abx__net_spec *spec, abx__net **out,
                 abx__error *error);
/* Goes on over `frames`, which it takes. What was under way on the old socket is lost. */
int abx__net_reconnect(abx__net *net, int frames, abx__error *error);
/* Resets each open connection. Accepts NULL. */
void abx__net_free(abx__net *net);
