/* Jails a forked child that goes on running this library. It can read files, write to one
 * descriptor, and do nothing else. */
#pragma once

#include <stdint.h>

/* The bytes of this process that count against `max_memory`. A child starts with all of them. */
uint64_t abx__data_in_use(void);
/* Jails the calling process, which may still write `max_output` bytes to `out`. From then on,
 * waiting for a lock kills it with SIGSYS. Returns 0, or -1 with errno. */
int abx__jail_fork_enter(int out, uint64_t max_output, uint64_t max_memory);
/* Ends the jailed process. No handler runs, not even a sanitizer's. */
_Noreturn void abx__jail_fork_exit(void);
