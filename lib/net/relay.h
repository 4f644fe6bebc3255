/* Copies between the guest's socket and a server's. It reads from one side only while the other
 * has taken everything, and passes half-closes on. */
#pragma once

#include "loop/loop.h"

typedef struct abx__relay abx__relay;

typedef struct abx__relay_events {
  /* The server has reset the connection. What it sent before is still passed on, but not its end:
   * this comes again, with `is_all`, in place of that. `done` will not come. Must not free the
   * relay. */
  void (*broken)(void *user, bool is_all);
  /* Both directions have ended, or with `failed` the guest's socket broke. */
  void (*done)(void *user, bool failed);
} abx__relay_events;

/* Borrows `guest`. Takes `server`, also when it fails. `was_reset` says that the server has reset
 * the connection already. */
abx__relay *abx__relay_new(abx_ctx *ctx, int guest, int server, bool was_reset,
                           const abx__relay_events *events, void *user);
/* Bytes from the guest and to it. */
void abx__relay_counts(const abx__relay *relay, uint64_t *sent, uint64_t *received);
/* Gives the server what it will take at once of the guest's last bytes, before the relay is
 * freed. With `reset`, the socket's end does not mean that the guest had finished. */
void abx__relay_drain(abx__relay *relay, bool reset);
/* Unless it has been given all that the guest meant to send, the server gets a reset. Accepts NULL.
 */
void abx__relay_free(abx__relay *relay);
