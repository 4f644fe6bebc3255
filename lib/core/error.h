/* Defines the error convention: a negative ABX_E* code, with its message in an abx__error. */
#pragma once

#include "agentbox.h"

#define ABX__PRINTF(format_at, args_at) __attribute__((format(printf, format_at, args_at)))
#define ABX__COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define ABX__MIN(a, b) ((a) < (b) ? (a) : (b))
#define ABX__OWNER(pointer, type, member) \
  ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* Only where nothing needs releasing. */
#define ABX__TRY(call)             \
  do {                             \
    int try_rc = (call);           \
    if (try_rc < 0) return try_rc; \
  } while (0)

/* `text` names the cause and what to do next. It is printed as it is, so untrusted text goes in
 * through ABX__SHOWN(). */
typedef struct abx__error {
  int code;
  char text[1024];
} abx__error;

/* Each returns the code. `error` may be NULL, and its own text may be an argument. */
int abx__fail(abx__error *error, int code, const char *format, ...) ABX__PRINTF(3, 4);
/* Appends errno's message, and picks the code from errno. */
int abx__fail_errno(abx__error *error, const char *format, ...) ABX__PRINTF(2, 3);
int abx__fail_memory(abx__error *error);

#ifdef __clang_analyzer__ /* It sees one file at a time, so it must be told that these fail. */
static inline int abx__negative(int code) { return code < 0 ? code : ABX_ESYS; }
#define abx__fail(...) abx__negative(abx__fail(__VA_ARGS__))
#define abx__fail_errno(...) abx__negative(abx__fail_errno(__VA_ARGS__))
#define abx__fail_memory(error) abx__negative(abx__fail_memory(error))
#endif
