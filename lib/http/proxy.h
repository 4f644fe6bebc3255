/* Creates a box's HTTP proxy. http.h has the network's side of it. */
#pragma once

#include "http/http.h"
#include "login/login.h"
#include "loop/audit.h"
#include "policy/policy.h"
#include "secrets/secrets.h"
#include "tls/ca.h"

/* All of it outlives the proxy, but for `extra_roots`, which is copied. */
typedef struct abx__http_spec {
  abx_ctx *ctx;
  abx__policy *policy;
  abx__audit *audit; /* may be NULL */
  abx__ca *ca;       /* NULL if nothing is to be inspected */
  abx__secrets *secrets;
  const char *extra_roots; /* PEM, or NULL */
  abx__logins *logins;     /* may be NULL */
  /* Decides which cipher the guest gets. It may be NULL, and is asked only while a guest runs. */
  bool (*guest_is_emulated)(void *user);
  void *user;
} abx__http_spec;

/* NULL when out of memory. */
abx__http *abx__http_new(const abx__http_spec *spec);
/* Call it when a secret has a new value, or has failed to get one. */
void abx__http_wake(abx__http *http);
/* Closes the connections that are left. Accepts NULL. */
void abx__http_free(abx__http *http);
