/* Serves one of a guest's mounts from a jailed helper, and replaces a helper that dies or stalls so
 * that the guest notices nothing. The owner reads none of the guest's bytes. Runs on the loop. */
#pragma once

#include "mount/serve.h"
#include "mount/setup.h"
#include "wire/link.h"

typedef struct abx__mount_server abx__mount_server;

typedef struct abx__mount_server_spec {
  const char *folder;            /* in the guest */
  const abx__mount_setup *setup; /* borrowed until `ended` */
  abx__cur state;                /* from abx__mount_server_state(), or empty */
  uint64_t patience_ms;
  void (*restarted)(void *user, const abx__error *why);
  /* Once, last, when no helper is left. `error` is NULL if it was closed or stopped. */
  void (*ended)(void *user, const abx__error *error);
  void *user;
} abx__mount_server_spec;

int abx__mount_server_start(abx__link *link, const abx__mount_server_spec *spec,
                            abx__mount_server **out, abx__error *error);
void abx__mount_server_stop(abx__mount_server *server);
/* What the guest has looked up, for abx__mount_load(). It comes from the helper, so is untrusted.
 */
abx__cur abx__mount_server_state(const abx__mount_server *server);
