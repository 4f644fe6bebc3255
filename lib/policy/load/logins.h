/* Handles the policy's `logins`. One is in use when the store has a file for it. It then becomes a
 * secret with from = {login: NAME}, and settings.logins[NAME].secret names that secret. */
#pragma once

#include <limits.h>

#include "policy/policy.h"

/* What `token_url` names. */
typedef struct abx__token_endpoint {
  char host[ABX__HOST_SIZE];
  uint16_t port;
  const char *path; /* inside the URL */
} abx__token_endpoint;

/* False unless it is https://NAME[:PORT]/PATH, with nothing in the path that needs escaping. */
bool abx__token_endpoint_parse(const char *url, abx__token_endpoint *out);
/* Lower-case letters, digits and -, so that it makes the name of a file and of a variable. */
bool abx__login_name_valid(const char *name);
int abx__login_path(char out[PATH_MAX], const abx_ctx *ctx, const char *name, abx__error *error);

/* For the merge, before the secrets are finished. */
int abx__policy_settle_logins(abx__policy *policy, abx__error *error);
/* Turns the policy into that of a sign-in: it gains the login's own rules and ports, and loses its
 * volumes. Before any question has been put. */
int abx__policy_begin_sign_in(abx__policy *policy, const char *name, abx__error *error);
/* The `to` of the endpoint's rule as "HOST:PORT:TO_HOST:TO_PORT"; JSON null without one. */
json_t *abx__policy_token_route(const abx__policy *policy, const abx__token_endpoint *endpoint);
