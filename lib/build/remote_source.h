/* Parses a source of ADD that is a URL, as BuildKit does. No I/O. */
#pragma once

#include "core/json.h"

bool abx__is_remote_source(const char *word);

/* Gives for a file {url, name, checksum}, and for a git repository {url, origin, ref, subdir,
 * checksum, keeps_git, submodules}. `origin` is `url` without a login. What was not given is "".
 * `checksum` is the flag's value, or NULL. */
int abx__remote_source_read(const char *word, const char *checksum, json_t **out,
                            abx__error *error);
