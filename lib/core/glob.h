/* Declares the glob matcher that ignore files, Dockerfiles and policies share. Shared with the
 * guest agent; does no I/O. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* With no flag, a pattern means what gitignore(5) says. */
enum {
  /* ASCII letters match in either case. Outside a policy, exactly as with core.ignoreCase. */
  ABX__GLOB_ANY_CASE = 1,
  /* Two stars cross slashes wherever they stand. A final slash and two stars may match nothing. */
  ABX__GLOB_POLICY = 2,
  /* Only ^ negates a class. */
  ABX__GLOB_DOCKER = 4,
  /* What matches a folder matches all that is beneath it. */
  ABX__GLOB_BENEATH = 8,
};

/* Takes time in proportion to the product of the two lengths at most. */
bool abx__glob_match(const char *pattern, const char *text, size_t len, unsigned flags);

/* What follows the class that opens at `bracket`, or NULL if it is malformed. */
const char *abx__glob_class_end(const char *bracket);
/* The slash after the leading folders that have no wildcard, or NULL if there are none. */
const char *abx__glob_folders_end(const char *glob);
