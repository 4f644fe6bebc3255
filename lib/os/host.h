/* Declares what depends on the host's processor. */
#pragma once

#include "core/buf.h"

/* Whether it shows hardware virtualization. */
bool abx__host_virtualizes(void);
/* Its model, and the features that a guest may have come to rely on. */
void abx__host_cpu_stamp(abx__buf *out);
/* The rate of the counter that a guest keeps time by. Blocks for some milliseconds. */
uint32_t abx__host_counter_khz(void);
