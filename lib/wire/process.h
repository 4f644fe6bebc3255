/* Defines the guest's services for processes, files and liveness, as both sides see them. */
#pragma once

/* "exec". Request: token u64, flags u8, rows u16, columns u16, user, cwd, then argv and env, each a
 * u32 count and strings. Input is a byte pipe. Closing the stream before ABX__EXEC_EXIT kills the
 * process and all that it started. */
enum { ABX__EXEC_STDIN = 1, ABX__EXEC_TTY = 2, ABX__EXEC_JOB_CONTROL = 4 };

enum {
  ABX__EXEC_SIGNAL = 2, /* urgent, to the guest: number u8 */
  ABX__EXEC_RESIZE,     /* urgent, to the guest: rows u16, columns u16 */
  ABX__EXEC_KILL,       /* urgent, to the guest: end the whole tree, and report the exit */
  ABX__EXEC_STDOUT,
  ABX__EXEC_STDERR,
  ABX__EXEC_EXIT, /* last: how u8, status or signal u8, and a string that says why it never ran */
  ABX__EXEC_STOPPED,  /* with job control: a signal has stopped it, after the output so far */
  ABX__EXEC_OOM_KILL, /* the name of a process in the guest that was killed for lack of memory */
};

enum { ABX__EXITED, ABX__SIGNALLED, ABX__NOT_STARTED };

/* "read" and "write". Request: user, cwd, path, mode u32 (0: keep it). A byte pipe with the
 * content; a write takes effect only at ABX__PIPE_END.
 *
 * "heartbeat". The host sends a token u64 and its clock in nanoseconds u64. The guest puts its own
 * clock right and returns the token.
 *
 * "quiesce" kills every command. "flush" puts every file system's writes on its disk. */
