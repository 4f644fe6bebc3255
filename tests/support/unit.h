/* Includes cmocka, and declares what most unit tests need. */
#pragma once

// clang-format off
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <cmocka.h>
// clang-format on

#include "loop/ctx.h"

#define assert_contains(text, part)                                               \
  do {                                                                            \
    if (!strstr((text), (part))) fail_msg("\"%s\" lacks \"%s\"", (text), (part)); \
  } while (0)

/* A context on a private loop, with all of its state beneath the temporary `folder`. */
typedef struct test_env {
  abx_ctx *ctx;
  char folder[64];
} test_env;

/* A cmocka set-up and tear-down whose state is a test_env. */
int test_env_setup(void **state);
int test_env_teardown(void **state);
#define env_test(function) \
  cmocka_unit_test_setup_teardown(function, test_env_setup, test_env_teardown)

/* Runs the loop until `*flag` is set, and fails the test after a minute. */
void test_run_until(abx_ctx *ctx, const bool *flag);
