/* Chooses the description of the processor architecture that the host and its guests share. */
#pragma once

#if defined(__x86_64__)
#include "os/arch_x86.h"
#else
#error "there is no description of this architecture"
#endif
