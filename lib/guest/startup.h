/* Starts the programs that a box runs by itself. For forked services. */
#pragma once

#include "guest/guest.h"

typedef struct guest_program {
  const char *user, *cwd, *log;
  char **argv, **env;
} guest_program;

/* A u32 count and that many strings, as a list that ends with NULL. */
char **guest_read_strings(abx__cur *request);
/* Its output replaces the log. It and what it starts are ended with the box's commands. */
pid_t guest_start_program(const guest_program *program, abx__error *error);
/* Fails with its status and the end of its log. */
int guest_program_failed(const guest_program *program, int status, abx__error *error);
