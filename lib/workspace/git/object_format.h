/* Tells which hash a repository names its objects by. Blocking. */
#pragma once

#include <stdbool.h>

/* Of the repository that git would find from `folder`. False if there is none. */
bool abx__uses_sha256(const char *folder);
