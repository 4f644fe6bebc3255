/* Declares the writer of settings for a git configuration file. */
#pragma once

#include "core/buf.h"

/* Appends a section of git's configuration. `key` is section.name or section.subsection.name. */
void abx__git_add_setting(abx__buf *out, const char *key, const char *value);
