/* Reads what the user's Docker configuration says about a registry. Blocking. */
#pragma once

#include "loop/job.h"

typedef struct abx__login {
  char *user, *password;  /* both NULL if there is none */
  bool is_identity_token; /* `password` is an OAuth refresh token */
} abx__login;

/* From config.json, or the credential helper that it names. */
int abx__docker_login(abx__job *job, const char *user_home, const char *registry, abx__login *out,
                      abx__error *error);
void abx__login_free(abx__login *login);
/* Appends the roots in certs.d. */
int abx__docker_roots(const char *user_home, const char *registry, abx__buf *pem,
                      abx__error *error);
