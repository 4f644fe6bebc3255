/* usage: starved memory|descriptors POLICY SCRIPT
 *
 * Lives one box's life again and again, each time in a new process that is refused something.
 *
 * memory       Each allocation of the library and of jansson fails the first time that its call
 *              stack is seen, and the step that it spoilt is tried again. It ends with the life in
 * which none was new. descriptors  Each life may open one descriptor more than the last, until one
 * has enough.
 *
 * It prints a line for each life that crashed, hung, left something behind or blamed something
 * else, and then a count. */
#include <errno.h>
#include <execinfo.h>
#include <jansson.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/box_life.h"

enum { SLOTS = 1 << 18, MAX_FRAMES = 24, OWN_FRAMES = 5, LIFE_SECONDS = 120, MAX_LIVES = 20000 };
enum { LIVED = 0, FAILED_CLEANLY = 10, LEFT_DESCRIPTORS, LEFT_CHILDREN, MISREPORTED };
enum { RESCUE_EVERY = 100 };

extern char __executable_start[], __etext[];

static struct {
  _Atomic uint64_t stacks[SLOTS];
  atomic_int refused;
  void *last[MAX_FRAMES];
} * shared;

static int life = 1;
static bool misreported;
static pid_t starving;
static atomic_int refused_in_life;
static _Thread_local bool parses_json;

static bool is_own(const void *frame) {
  return (uintptr_t)frame >= (uintptr_t)__executable_start && (uintptr_t)frame < (uintptr_t)__etext;
}

static __attribute__((noinline)) bool refuse(void) {
  if (parses_json || starving != getpid()) return false;
  void *frames[MAX_FRAMES] = {0};
  int count = backtrace(frames, MAX_FRAMES);
  uint64_t hash = 0;
  for (int i = 1, own = 0; i < count && own < OWN_FRAMES; i++) {
    own += is_own(frames[i]);
    if (is_own(frames[i]) || i < OWN_FRAMES) hash = (hash ^ (uintptr_t)frames[i]) * 0x100000001b3;
  }
  for (uint64_t slot = hash >> 20;; slot++) {
    uint64_t found = 0;
    if (atomic_compare_exchange_strong(&shared->stacks[slot % SLOTS], &found, hash | 1)) break;
    if (found == (hash | 1)) return false;
  }
  shared->refused++;
  refused_in_life++;
  alarm(LIFE_SECONDS);
  memcpy(shared->last, frames, sizeof frames);
  errno = ENOMEM;
  return true;
}

/* The linker sends the library's calls here. */
#define WRAP(type, name, refusal, parameters, ...) \
  type __real_##name parameters;                   \
  type __wrap_##name parameters { return refuse() ? refusal : __real_##name(__VA_ARGS__); }
WRAP(void *, malloc, NULL, (size_t size), size)
WRAP(void *, calloc, NULL, (size_t count, size_t size), count, size)
WRAP(void *, realloc, NULL, (void *old, size_t size), old, size)
WRAP(void *, reallocarray, NULL, (void *old, size_t count, size_t size), old, count, size)
WRAP(char *, strdup, NULL, (const char *text), text)
WRAP(char *, strndup, NULL, (const char *text, size_t len), text, len)
WRAP(int, vasprintf, -1, (char **out, const char *format, va_list args), out, format, args)

/* jansson's parser aborts on some failures, so it fails as a whole instead. */
__typeof__(json_loadb) __real_json_loadb;
json_t *__wrap_json_loadb(const char *text, size_t len, size_t flags, json_error_t *error) {
  if (refuse()) {
    json_decref(__real_json_loadb("", 0, flags, error)); /* fills `error` */
    errno = ENOMEM;
    return NULL;
  }
  parses_json = true;
  json_t *value = __real_json_loadb(text, len, flags, error);
  parses_json = false;
  return value;
}

/* A step is repeated while it meets new allocations, so that one VM serves for many. */
static int choose_step(int step, const char *failure) {
  static int refused_before;
  static bool has_failed;
  bool was_refused = refused_in_life != refused_before;
  refused_before = refused_in_life;
  /* An export holds back what it could not check, and then leaves nothing to undo. */
  has_failed |= failure && step == LIFE_UNDO && strstr(failure, "no export to undo");
  if (failure && was_refused && !has_failed && !strcasestr(failure, "memory")) {
    printf("a refused allocation was reported as: %s\n", failure);
    misreported = true;
  }
  /* A command succeeds though its traffic has failed. */
  if (was_refused && (failure || step == LIFE_EXEC)) return step;
  has_failed |= failure != NULL;
  /* The steps between would each time start a rescue VM, and soon meet nothing new. */
  if (step == LIFE_READY && failure && life % RESCUE_EVERY != 0) return LIFE_STOP;
  return step + 1;
}

static int live(char **argv, int spare_descriptors) {
  abx_ctx *ctx;
  struct rlimit usual;
  getrlimit(RLIMIT_NOFILE, &usual);
  /* libuv keeps one pipe from its first loop on, and aborts if it cannot have it. */
  if (abx_ctx_new(NULL, NULL, &ctx) < 0 || abx_ctx_free(ctx) < 0) abort();
  int before = count_descriptors();
  alarm(LIFE_SECONDS);
  if (spare_descriptors)
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)(3 + spare_descriptors), usual.rlim_max});
  else
    starving = getpid();
  bool failed = abx_ctx_new(NULL, NULL, &ctx) < 0;
  if (!failed) {
    failed = box_life(ctx, argv[2], argv[3], spare_descriptors ? NULL : choose_step) > 0;
    if (abx_ctx_free(ctx) < 0) abort();
  }
  starving = 0;
  setrlimit(RLIMIT_NOFILE, &usual);
  if (count_descriptors() != before) return LEFT_DESCRIPTORS;
  if (waitpid(-1, NULL, WNOHANG | __WALL) >= 0) return LEFT_CHILDREN;
  return misreported ? MISREPORTED : failed ? FAILED_CLEANLY : LIVED;
}

static void report(int status) {
  printf("life %d ended with %s %d; last refused, for addr2line:", life,
         WIFEXITED(status) ? "status" : "signal",
         WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
  for (int i = 2; i < MAX_FRAMES; i++) {
    if (is_own(shared->last[i])) printf(" %tx", (char *)shared->last[i] - __executable_start - 1);
  }
  printf("\n");
  fflush(stdout);
}

int main(int argc, char **argv) {
  shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (argc != 4 || shared == MAP_FAILED) return 2;
  bool of_memory = strcmp(argv[1], "memory") == 0;
  backtrace(shared->last, 1); /* loads the unwinder */
  json_set_alloc_funcs(__wrap_malloc, free);
  int faults = 0;
  for (; life < MAX_LIVES; life++) {
    int status, refused = shared->refused;
    pid_t child = fork();
    if (child == 0) exit(live(argv, of_memory ? 0 : life));
    if (waitpid(child, &status, 0) != child) return 2;
    int outcome = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
    bool had_enough = of_memory ? shared->refused == refused : outcome == LIVED;
    if (outcome != LIVED && (outcome != FAILED_CLEANLY || had_enough)) {
      report(status);
      faults++;
    }
    if (had_enough) break;
  }
  printf("%d lives, %d allocations refused, %d faults\n", life, shared->refused, faults);
  return faults || life == MAX_LIVES;
}
