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
  uint64_t memory;    /* that it may allocate */
  uint64_t file_size; /* that a file which it writes may reach */
  unsigned descriptors;
  bool threads;
  bool socket_pairs; /* of streams, which lead nowhere but to each other */
  bool dials;        /* it may look up names and connect over IP, which takes `reads` */

  /* It may read beneath `paths`, list the folders beneath `listed`, and open nothing else where the
   * kernel has Landlock. It may learn any file's size and times, which Landlock does not guard. */
  bool reads;
  const char *const *paths, *const *listed; /* each ends with NULL, or is NULL */
  bool refuses_links; /* a path with a link in it is passed over, as one that is missing is */
} abx__helper_jail;

/* Enters the jail, or ends the helper. Call it while the process has one thread. Writes that fail
 * then give errors, not signals. */
void abx__helper_confine(const abx__helper_jail *jail);
/* Ends the helper. Its owner reports the text. */
_Noreturn void abx__helper_fail(const abx__error *error);
/* Ends the process. No handler runs, not even a sanitizer's, since the jail would refuse it. */
_Noreturn void abx__helper_exit(int status);
