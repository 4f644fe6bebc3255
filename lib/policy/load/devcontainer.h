/* Reads devcontainer.json. No I/O. */
#pragma once

#include "core/json.h"

/* `text` is UTF-8 without a byte-order mark. `project` is the project's folder. Gives
 *
 *   image    a name, or {dockerfile, context, args, target?} with paths as they were written
 *   policy   a table for abx__layer_check(): user, ports, workspace.at, entrypoint
 *   rest     {env: [[NAME, text]], commands: [{name, argv, creates}], ignored: [text]}
 *
 * Names of commands and what is ignored are safe to print. */
int abx__devcontainer_read(const char *text, size_t len, const char *project, json_t **out,
                           abx__error *error);
/* Fills in ${containerEnv:NAME} and ${containerWorkspaceFolder}. NULL when out of memory. */
json_t *abx__devcontainer_expand(const char *text, const json_t *env, const char *workspace);
