/* Copies between the guest's socket and a server's. It reads from one side only while the other
 * has taken everything, and passes half-closes on. */
#pragma once

#include "loop/loop.h"

typedef struct abx__relay abx__relay;

typedef struct abx__relay_events {
  /* The server has reset the connection. What it sent before is still passed on, and `done` will
   * not come. Must not free the relay. */
  void (*broken)(void *user);
  /* Both directions have ended, or with `failed` the guest's socket broke. */
  void (*done)(void *user, bool failed);
} abx__relay_events;

/* Takes both sockets, also when it fails. */
abx__relay *abx__relay_new(abx_ctx *ctx, int guest, int server, const abx__relay_events *events,
                           void *user);
/* How many more of the guest's bytes the server's socket would take at once. */
size_t abx__relay_room(const abx__relay *relay);
/* Gives the server what it will take at once of the guest's last bytes, before the relay is
 * freed. With `reset`, the socket's end does not mean that the guest had finished. */
void abx__relay_drain(abx__relay *relay, bool reset);
/* Unless it has been given all that the guest meant to send, the server gets a reset. Accepts NULL.
 */
void abx__relay_free(abx__relay *relay);
