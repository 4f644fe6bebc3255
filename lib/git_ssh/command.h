/* Starts the user's ssh for one git service on one of the policy's remotes. */
#pragma once

#include "loop/child.h"
#include "policy/settings.h"

typedef struct abx__ssh_command {
  const abx__ssh_remote *remote;
  bool pushes, wants_version_2;
  int data, errors; /* borrowed, for its stdin and stdout, and for its stderr */
} abx__ssh_command;

/* As abx__child_start(). */
int abx__ssh_start(abx_ctx *ctx, const abx__ssh_command *command,
                   void (*exited)(void *user, int status), void *user, abx__child **out,
                   abx__error *error);
