/* Runs a mux over a socket on the event loop, and presents its streams as sockets. For the host
 * only. */
#pragma once

#include "loop/job.h"
#include "wire/mux.h"

typedef struct abx__link abx__link;

typedef struct abx__link_events {
  /* The peer hung up (ABX_ESTALE) or broke the protocol. Free the link. */
  void (*failed)(void *user, const abx__error *error);
  /* See abx__mux_events. */
  void (*accept)(void *user, abx__stream *stream, const char *service, abx__cur request);
  bool distrust;
} abx__link_events;

/* Takes `fd`, also when it fails. */
abx__link *abx__link_new(abx_ctx *ctx, int fd, const abx__link_events *events, void *user);
abx__mux *abx__link_mux(abx__link *link);
abx_ctx *abx__link_ctx(abx__link *link);
/* Whether all output has reached the socket. */
bool abx__link_flushed(const abx__link *link);
/* For wire/park.h. Holding keeps back all output that is not there yet. Lending also stops reading,
 * and gives the socket. Going on ends both, on the socket `fd`, which it takes, unless that is -1.
 */
void abx__link_hold(abx__link *link);
int abx__link_lend(abx__link *link);
void abx__link_go_on(abx__link *link, int fd);
/* Closes each stream with `error`. Not from a stream's callback. Accepts NULL. */
void abx__link_free(abx__link *link, const abx__error *error);

/* Opens a byte pipe to a guest service and joins it to the socket `fd`, which it takes. Half-closes
 * pass both ways. `ended` comes once, after the guest has closed the stream and its bytes were
 * passed on, unless this fails or the bridge is cancelled. */
typedef struct abx__bridge abx__bridge;
int abx__bridge_open(abx__link *link, const char *service, const abx__buf *request, int fd,
                     void (*ended)(void *user, const abx__error *error), void *user,
                     abx__bridge **out, abx__error *error);
void abx__bridge_cancel(abx__bridge *bridge);

/* A remote procedure call (RPC) of a guest service. A job serves our end through a blocking
 * socket, which is closed when `work` returns. `done` comes once both ends have finished; the
 * guest's error, if any, explains the job's. */
typedef struct abx__rpc_spec {
  const char *service;
  const abx__buf *request;
  uint64_t idle_timeout_ms; /* a read or write that waits this long fails with EAGAIN; 0: never */
  int (*work)(abx__job *job, int fd, void *user, abx__error *error); /* NULL: only wait for it */
  void (*done)(void *user, const abx__error *error);
  void (*report)(void *user, uint32_t kind, json_t *value);
  void *user;
  /* `work` reads the whole answer, so `done` need not wait for the service to exit. */
  bool ends_with_work;
} abx__rpc_spec;

/* `out` may be NULL. On failure nothing is called. */
typedef struct abx__rpc abx__rpc;
int abx__rpc_start(abx__link *link, const abx__rpc_spec *spec, abx__rpc **out, abx__error *error);
/* Breaks the socket and cancels the job. `done` still follows. */
void abx__rpc_cancel(abx__rpc *rpc);
