/* Declares the checks of this host that `doctor` reports. */
#pragma once

#include "loop/job.h"

/* Blocking. A list as abx_doctor() gives it, or NULL when out of memory. `kernel` is a configured
 * one, or NULL. `trial` is how a trial VM went (code 0: well), or NULL if none was started. */
json_t *abx__machine_checks(abx__job *job, const abx__folders *folders, const char *kernel,
                            const abx__error *trial);
