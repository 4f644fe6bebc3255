/* Declares a stream socket on the loop, with a write queue. It never raises SIGPIPE. */
#pragma once

#include "loop/ctx.h"

typedef struct abx__sock abx__sock;

/* Called only from the loop, never from inside a call below. Any may free the socket. */
typedef struct abx__sock_events {
  void (*data)(void *user, const uint8_t *data, size_t len);
  void (*end)(void *user);               /* the peer will send no more; writing still works */
  void (*drain)(void *user);             /* the queue has emptied; may be NULL */
  void (*error)(void *user, int number); /* an errno; nothing follows */
} abx__sock_events;

/* Takes `fd`, also when it fails. Reading starts at once. */
abx__sock *abx__sock_new(abx_ctx *ctx, int fd, const abx__sock_events *events, void *user);
int abx__sock_fd(const abx__sock *sock);
/* Sends what it can and queues the rest. Bound the queue by pausing the data's source. */
void abx__sock_write(abx__sock *sock, const void *data, size_t len);
size_t abx__sock_backlog(const abx__sock *sock);
void abx__sock_pause(abx__sock *sock, bool paused);
/* Half-closes once the queue is sent. */
void abx__sock_shutdown(abx__sock *sock);
/* Closes now and drops the queue. Accepts NULL. */
void abx__sock_free(abx__sock *sock);
