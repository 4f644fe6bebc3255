/* What a VMM gives up before it is executed: new privileges and, where the host has Landlock, the
 * right to open for writing, make or remove any file. It can write only to what it inherits.
 *
 * With `memory_through_stdin`, an open() with exactly O_RDWR does nothing and returns 0. QEMU
 * before 8.2 opens its memory file that way even for a private mapping. It thus maps our read-only
 * descriptor, and all clones share the template's pages. */
#pragma once

#include <stdbool.h>

typedef struct abx__confinement {
  bool kvm, memory_through_stdin;
} abx__confinement;

/* An abx__child_spec.confine. */
int abx__confinement_enter(void *confinement);
/* The version of Landlock that this host has, or 0. */
int abx__landlock_version(void);
