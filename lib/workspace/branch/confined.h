/* Runs a function of this library in a child that can read files, write to one descriptor, and do
 * nothing else. Blocking. */
#pragma once

#include "loop/job.h"

typedef struct abx__confined_spec {
  const char *what; /* for messages, such as "checking the commits" */
  int (*run)(void *user, int out, abx__error *error);
  void *user;
  int out;
  uint64_t max_output, max_memory, max_seconds;
} abx__confined_spec;

int abx__run_confined(abx__job *job, const abx__confined_spec *spec, abx__error *error);
