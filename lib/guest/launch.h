/* Starts a command in the guest. Each has a cgroup of its own, so that all it started can be
 * ended. */
#pragma once

#include "guest/guest.h"

typedef void (*guest_exit_handler)(void *user, int status);

typedef struct guest_command {
  pid_t pid;
  unsigned group;
  int input, output, errors; /* our ends, non-blocking, or -1; a terminal is `input` and `output` */
  int failure;               /* a pipe that says why it could not be run */
  bool tty, job_control;
} guest_command;

/* `request` is that of the "exec" service. */
int guest_launch(abx__cur request, guest_exit_handler exited, void *user, guest_command *out,
                 abx__error *error);
void guest_kill_tree(const guest_command *command);
/* Once it has exited: what it left running stays. */
void guest_forget_tree(const guest_command *command);
/* For a template whose root is mounted: forks the process of the first command ahead of time. */
void guest_launch_spare(void);
