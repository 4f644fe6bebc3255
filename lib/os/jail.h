/* Declares the jail that a VMM is executed in, so that a guest that takes it over finds nothing. It
 * can read installed software and use what it inherits. It can reach no other file, no socket and
 * no other process.
 *
 * With a `folder`, it may also make files there, and listen there. It still cannot connect.
 *
 * With `memory_through_stdin`, an open() with exactly O_RDWR does nothing and returns 0. QEMU
 * before 8.2 opens its memory file that way even for a private mapping. It thus maps our read-only
 * descriptor, and all clones share the template's pages. */
#pragma once

#include "core/buf.h"

typedef struct abx__confinement {
  const char *program;
  const char *folder; /* or NULL */
  const int *fds;     /* that it inherits */
  size_t fd_count;
  uint64_t memory;
  uint32_t cpus;
  bool kvm, memory_through_stdin;

  /* Made by abx__confinement_prepare(), since the child may only make system calls. */
  int ruleset; /* -1 without Landlock */
  abx__buf filter;
  uint64_t largest_file;
} abx__confinement;

/* Release it whether or not this fails. The child must get `ruleset` as descriptor `fd_count`. */
int abx__confinement_prepare(abx__confinement *confinement, abx__error *error);
/* An abx__child_spec.confine. */
int abx__confinement_enter(void *confinement);
void abx__confinement_release(abx__confinement *confinement);

/* Whether this host has system-call filters. No VMM runs without them. */
bool abx__has_seccomp(void);
/* The version of Landlock that this host has, or 0. */
int abx__landlock_version(void);
/* linux/jail_files.c. Sets `ruleset` and `largest_file`. */
int abx__confinement_files(abx__confinement *confinement, abx__error *error);
