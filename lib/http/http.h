/* Declares the HTTP proxy of one box, as the network sees it. The network hands over each allowed
 * connection of an HTTP rule. The network helper speaks TLS and HTTP with the guest. The proxy
 * checks the server name and each Host against the name that the connection was allowed for. It
 * opens no socket itself: it asks the network to dial, and only once a request has been allowed. */
#pragma once

#include "loop/ctx.h"
#include "policy/policy.h"

typedef struct abx__http abx__http;
typedef struct abx__http_conn abx__http_conn;

/* The end of a dial. All of it is borrowed but `fd`. */
typedef struct abx__http_dialled {
  int fd;            /* connected, with nothing of a CONNECT reply left unread; -1 on failure */
  const char *error; /* on failure: why, for the guest to read in a 502 */
  bool denied;       /* on failure: the address guard refused, which makes that a 403 */
  /* Only if the dial was `plain`: `fd` leads to the upstream proxy itself, with no CONNECT.
   * Requests then go in absolute form, with this Proxy-Authorization value unless it is NULL. */
  bool via_proxy;
  const char *proxy_authorization;
} abx__http_dialled;

typedef void (*abx__http_dial_done)(void *user, const abx__http_dialled *result);

/* None of these may call abx__http_close() or abx__http_free(). */
typedef struct abx__http_events {
  /* Dials the connection's own destination. `plain` says that plain HTTP requests will follow.
   * `done` comes once, from the loop, never inside this call. Returns a handle for `cancel_dial`,
   * or NULL, with no `done`, if it cannot start. A connection may dial many times, and for HTTP/2
   * up to ABX__HTTP_MAX_UPSTREAMS at once. */
  void *(*dial)(void *user, bool plain, abx__http_dial_done done, void *done_user);
  /* `done` does not come. Every open dial is cancelled before `closed`. */
  void (*cancel_dial)(void *user, void *dial);
  /* A request was refused; the user may want a hint. `reason` is safe to print. May be NULL. */
  void (*blocked)(void *user, const char *reason);
  /* Once, last, from the loop; then the connection is freed. The counts are of bytes from and to
   * the guest. `reason` is NULL after an orderly end, and otherwise safe to print. */
  void (*closed)(void *user, uint64_t sent, uint64_t received, const char *reason);
} abx__http_events;

enum { ABX__HTTP_MAX_UPSTREAMS = 100 };

typedef struct abx__http_target {
  const char *host; /* the lower-case name that the guest looked up, or a dotted address */
  bool is_address;
  uint16_t port;
  /* False: TLS is passed through once its server name has been checked. Plain HTTP is parsed either
   * way, since each request has a Host of its own. */
  bool inspect;
  abx__grant granted; /* as in the connection's verdict */
} abx__http_target;

/* Takes `fd`, a stream socket on which a helper speaks protocol.h, also when it fails. `target` is
 * copied and `events` is kept. NULL when out of memory; then nothing is called. */
abx__http_conn *abx__http_accept(abx__http *http, int fd, const abx__http_target *target,
                                 const abx__http_events *events, void *user);
/* Closes both sides now, as for a revoked rule. Dials are cancelled and `closed` is called, with
 * `reason`, inside this call. Close every connection before the box's parts are closed. */
void abx__http_close(abx__http_conn *conn, const char *reason);
