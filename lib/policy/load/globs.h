/* Reads globs as people write them in a policy. One that restricts is brought into the form that
 * the matcher takes, or is refused: it must never be silent because it cannot match. */
#pragma once

#include "policy/load/values.h"

/* A deny rule's `paths`, the workspace's `exclude`, and `risks` with `read` for its values. */
abx__reader abx__read_denied_paths, abx__read_excluded;
json_t *abx__read_glob_map(abx__item item, abx__reader *read);

/* Why a glob that may grant something is refused, or NULL. */
const char *abx__granting_glob_problem(const char *glob);

/* Once the workspace is known, makes the host's and the guest's paths in `exclude` and `risks`
 * relative to it. */
int abx__anchor_globs(json_t *settings, const char *user_home, abx__error *error);
