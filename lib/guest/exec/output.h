/* Sends a command's standard output and error to its stream.
 *
 * A process that splices into a pipe, as sendfile() does, holds the pipe's lock in the kernel while
 * it waits for its source, and read() and close() then block whatever their flags. The source may
 * be a mount that the loop serves. So the loop only polls a pipe that still has a writer, and a
 * task reads it. One task has both pipes, which keeps them in the order in which they were written.
 */
#pragma once

#include "guest/launch.h"

typedef struct guest_output {
  abx__stream *const *stream; /* while that is NULL, the output is discarded */
  void (*changed)(void *user);
  void *user;
  int fds[2];
  bool tty;
  guest_watch watch; /* of the terminal, or of an epoll set that has the pipes */
  guest_task task;
  size_t owed; /* how much more a flush may read; 0 once it is over */
} guest_output;

/* Takes the command's descriptors. `changed` must call guest_output_update(), and may free this. */
void guest_output_open(guest_output *output, const guest_command *command,
                       abx__stream *const *stream, void (*changed)(void *user), void *user);
/* Sends what has been written so far, even to a congested stream. An update begins it. */
void guest_output_flush(guest_output *output);
/* Call it when the stream has changed. Returns false once the output has ended and may be freed. */
bool guest_output_update(guest_output *output);
