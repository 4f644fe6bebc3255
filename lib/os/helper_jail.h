/* Declares the jail that a helper enters before it reads anything that a guest or a server wrote.
 *
 * With a zeroed description it can compute, wait, and use the descriptors that it holds. It can
 * open no file, make no socket, start no process and signal no other. Any other call fails with
 * EPERM. */
#pragma once

#include <stdbool.h>

#include "core/error.h"

typedef struct abx__helper_jail {
  const char *name;   /* what `ps` shows; at most 15 characters */
  uint64_t memory;    /* that it may allocate or map */
  uint64_t file_size; /* that a file which it writes may reach */
  unsigned descriptors;
  bool maps_files; /* of any size, so only its writable private memory can be limited */
  bool threads;
  bool socket_pairs; /* of streams, which lead nowhere but to each other */
  bool dials;        /* it may look up names and connect over IP, which takes `reads` */

  /* If not 0, it may make poll sets until abx__helper_seal(), and watch the descriptors below this
   * number. Copies get the numbers from here on. All of a user's processes share one limit on
   * watches, which a helper could use up by watching each file under many numbers. */
  unsigned watchable;

  /* It may read beneath `paths`, list the folders beneath `listed`, and open nothing else where the
   * kernel has Landlock. It may learn any file's size and times, which Landlock does not guard. */
  bool reads;
  const char *const *paths, *const *listed; /* each ends with NULL, or is NULL */
  bool refuses_links; /* a path with a link in it is passed over, as one that is missing is */
} abx__helper_jail;

/* Enters the jail, or ends the helper. Call it while the process has one thread. Writes that fail
 * then give errors, not signals. */
void abx__helper_confine(const abx__helper_jail *jail);
/* For a helper that polls, once it has its poll sets and before it reads anything. */
void abx__helper_seal(void);
/* A copy of `fd` that cannot be watched, or -1. */
int abx__helper_copy(int fd);
/* Ends the helper. Its owner reports the text. */
_Noreturn void abx__helper_fail(const abx__error *error);
/* Ends the process. No handler runs, not even a sanitizer's, since the jail would refuse it. */
_Noreturn void abx__helper_exit(int status);
