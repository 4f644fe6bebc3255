/* Describes an x86-64 host's processor. */
#include <cpuid.h>
#include <poll.h>
#include <time.h>
#include <x86intrin.h>

#include "os/host.h"

enum { VMX = 1 << 5, SVM = 1 << 2, TSC_INTERVAL_MS = 40, TSC_TRIES = 16 };

#define EXTENDED 0x80000000U

typedef struct leaf {
  unsigned a, b, c, d;
} leaf;

static leaf ask(unsigned number) {
  leaf answer = {0};
  __get_cpuid_count(number, 0, &answer.a, &answer.b, &answer.c, &answer.d);
  return answer;
}

bool abx__host_virtualizes(void) { return (ask(1).c & VMX) || (ask(EXTENDED + 1).c & SVM); }

void abx__host_cpu_stamp(abx__buf *out) {
  leaf basic = ask(1);
  basic.b = 0; /* says which core answered */
  const leaf leaves[] = {basic, ask(7), ask(EXTENDED + 2), ask(EXTENDED + 3), ask(EXTENDED + 4)};
  abx__buf_add(out, leaves, sizeof leaves);
}

typedef struct moment {
  uint64_t ticks, nanoseconds;
} moment;

/* Uses the closest pair from several tries, since we may be preempted between the two readings. */
static moment read_both_clocks(void) {
  moment best = {0};
  uint64_t best_gap = UINT64_MAX;
  for (int i = 0; i < TSC_TRIES; i++) {
    struct timespec now;
    uint64_t before = __rdtsc();
    clock_gettime(CLOCK_MONOTONIC_RAW, &now);
    uint64_t gap = __rdtsc() - before;
    if (gap >= best_gap) continue;
    best_gap = gap;
    best = (moment){before + gap / 2, (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec};
  }
  return best;
}

uint32_t abx__host_counter_khz(void) {
  moment start = read_both_clocks();
  poll(NULL, 0, TSC_INTERVAL_MS);
  moment end = read_both_clocks();
  return (uint32_t)((double)(end.ticks - start.ticks) * 1e6 /
                    (double)(end.nanoseconds - start.nanoseconds));
}
