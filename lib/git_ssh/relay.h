/* Lets git in the guest fetch and push through the user's own ssh, for the policy's `ssh_remotes`.
 * The guest gets the pipe of one git command, and never a key, an agent or a shell. */
#pragma once

#include "policy/owner.h"
#include "wire/link.h"

/* At once; further ones wait in the guest. By default sshd drops some beyond ten that log in. */
enum { ABX__MAX_SSH_CALLS = 8 };

typedef struct abx__ssh_relay abx__ssh_relay;

/* Its pointers are borrowed for the life of the relay. */
typedef struct abx__ssh_relay_spec {
  abx__link *const *link; /* where the link is, until the VM is killed */
  abx__policy *policy;
  void (*judged)(void *user, const abx__git_access *access);
  void *user;
} abx__ssh_relay_spec;

/* NULL when out of memory. */
abx__ssh_relay *abx__ssh_relay_new(abx_ctx *ctx, const abx__ssh_relay_spec *spec);
/* Kills each ssh. Accepts NULL. */
void abx__ssh_relay_free(abx__ssh_relay *relay);
