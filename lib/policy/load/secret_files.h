/* Declares how the policy loader withholds the files that secrets are read from. */
#pragma once

#include "core/json.h"

/* Lists each secret's file in `secret_files`, and excludes it from the workspace. Negative when
 * out of memory. */
int abx__withhold_secret_files(json_t *settings);
