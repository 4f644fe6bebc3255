/* Presents a socket, with or without TLS, as two buffers of plain bytes. It reads only so far
 * ahead, and says when it is full, which is how back-pressure gets from one end to the other. */
#pragma once

#include "http/message/message.h"
#include "loop/sock.h"
#include "tls/tls.h"

enum { ABX__WINDOW = ABX__MAX_HEAD }; /* how much waits at each stage before its source pauses */

/* For those who pump channels. */
enum {
  ABX__PUMP_ROUNDS = 16, /* before others get the loop */
  ABX__LINGER_MS = 5000, /* of silence, for a peer to read our last bytes and close */
  ABX__REST_MS = 2000,
};

/* Zero it to start. */
typedef struct abx__channel {
  abx__buf in, out;
  abx__tls *tls;
  bool ready;          /* there is no handshake to wait for */
  bool ended;          /* nothing will be added to `in` */
  const char *failure; /* it broke; `in` still holds what came before */
  uint64_t bytes_in, bytes_out;
  size_t read_ahead; /* without TLS: how much `in` may hold beyond the window */

  /* Private. */
  abx__sock *sock;
  abx__buf from_peer, to_peer;
  bool peer_ended, shut, paused;
  void (*wake)(void *user);
  void *user;
} abx__channel;

/* Takes `fd`, also when it fails. `wake` comes from the loop with any news, and may free it. */
bool abx__channel_open(abx__channel *channel, abx_ctx *ctx, int fd, void (*wake)(void *user),
                       void *user);
/* Takes `tls`. What `in` holds is the start of the handshake. */
void abx__channel_secure(abx__channel *channel, abx__tls *tls);
/* Brings `in` and the flags up to date. Call it again after consuming from `in`. */
void abx__channel_fill(abx__channel *channel);
/* Sends `out`. */
void abx__channel_flush(abx__channel *channel);
/* What was written and has not left yet. */
size_t abx__channel_backlog(const abx__channel *channel);
bool abx__channel_full(const abx__channel *channel);
/* Sends `out` and half-closes. Unless `orderly`, a TLS peer can tell that it was cut short. */
void abx__channel_shut(abx__channel *channel, bool orderly);
/* Copies what `to` has room for, and then the end. Returns whether it copied anything. */
bool abx__channel_relay(abx__channel *from, abx__channel *to);
/* Drops all that has come. */
void abx__channel_discard(abx__channel *channel);
/* Gives back the memory of empty buffers. */
void abx__channel_rest(abx__channel *channel);
void abx__channel_free(abx__channel *channel);
