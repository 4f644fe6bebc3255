/* Defines the service "process_log", on which the guest tells of its processes. Each message holds
 * whole entries, and an entry is a type u8, a process id u32, and a blob. */
#pragma once

enum {
  /* Is truncated u8, the folder string, then the arguments, each ended by a NUL unless it is cut.
   */
  ABX__PROCESS_STARTED = 1,
  ABX__PROCESS_EXITED, /* the wait status u32 */
  ABX__PROCESS_LOST,   /* nothing; the kernel had to drop events */
};

/* A pipe takes this much in one piece. */
enum { ABX__MAX_PROCESS_ENTRY = 4096 };
