/* Names the clocks for clock_gettime() that differ from one system to another. */
#pragma once

#include <time.h>

/* Monotonic, cheap to read, and some milliseconds coarse. */
#define ABX__CLOCK_CHEAP CLOCK_MONOTONIC_COARSE
/* Monotonic, and goes on while the host sleeps. */
#define ABX__CLOCK_WITH_SLEEP CLOCK_BOOTTIME
/* The one that files get their times from. */
#define ABX__CLOCK_OF_FILES CLOCK_REALTIME_COARSE
