/* Gives the program of a helper's role. It has a file of its own so that a test can link another
 * function in its place; nothing at run time can. */
#include <stdio.h>

#include "core/embedded.h"
#include "loop/helper.h"
#include "os/anonymous_file.h"

int abx__helper_program(const char *role, abx__error *error) {
  char name[64];
  snprintf(name, sizeof name, "helpers/%s", role);
  const abx__embedded *program = abx__embedded_find(name);
  if (!program) return abx__fail(error, ABX_ENOENT, "this build has no %s helper", role);
  snprintf(name, sizeof name, "agentbox-%s", role);
  return abx__program_file(name, program->start, (size_t)(program->end - program->start), error);
}
