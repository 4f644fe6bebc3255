/* Feeds a command's standard input. A process that splices out of a pipe holds its lock too (see
 * output.h), so a task writes to a pipe, and closes one that is in use. */
#pragma once

#include "guest/launch.h"

typedef struct guest_input {
  void (*changed)(void *user);
  void *user;
  guest_watch watch;
  guest_task task;
  abx__buf queue;
  abx__buf writing; /* comes before `queue`, and is the task's alone while that runs */
  bool tty, ended, abandoned, used, mid_line;
} guest_input;

/* Takes the command's descriptor. `changed` must call guest_input_update(), and may free this. */
void guest_input_open(guest_input *input, const guest_command *command, void (*changed)(void *user),
                      void *user);
/* An update must follow each of these. To abandon the input is to drop what is queued. */
void guest_input_add(guest_input *input, abx__cur bytes);
void guest_input_end(guest_input *input);
void guest_input_abandon(guest_input *input);
/* Returns false once the input is closed and may be freed. */
bool guest_input_update(guest_input *input);
