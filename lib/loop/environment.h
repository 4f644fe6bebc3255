/* Tells which programs and variables the host may use: the process's own, less what a project
 * supplies. */
#pragma once

#include <limits.h>

#include "core/buf.h"

/* A variable that says where programs find code or settings without being asked. */
typedef struct abx__search_variable {
  const char *name;
  const char *files; /* a glob for what is picked up in each folder; NULL if it names files */
  bool only_new;     /* the files that are there are ordinary source, but a new one can shadow */
} abx__search_variable;

/* PATH comes first, and a NULL name last. */
extern const abx__search_variable abx__search_variables[];

/* Looks in PATH, then in the sbin folders. `out` keeps its links: a program may go by its name. */
bool abx__find_program(const char *name, char out[PATH_MAX]);
/* NULL if it is unset or empty, or if a path in it leads to a project. */
const char *abx__host_variable(const char *name);

typedef struct abx__variables {
  const char **list; /* NAME=VALUE, with PATH first and NULL last */
  abx__buf text;
} abx__variables;

/* For a child. Search paths lose their relative entries and those in a project, and any other
 * variable that leads to a project is left out. Free `out` even after a failure. */
int abx__host_variables(abx__variables *out, bool plain_locale, abx__error *error);
void abx__variables_free(abx__variables *variables);
