/* Provides policies for unit tests. A helper that cannot do its job fails the test. */
#pragma once

#include "policy/owner.h"
#include "support/unit.h"

/* The path of `name` beneath the test's folder. It lives until the end of the enclosing block. */
#define TEST_PATH(env, name) test_policy_path((env), (name), (char[256]){0})
const char *test_policy_path(const test_env *env, const char *name, char out[256]);
void test_policy_write(const test_env *env, const char *name, const char *text);
void test_policy_write_profile(const test_env *env, const char *name, const char *text);

/* One Lua layer for each string up to the NULL; they are called 1.lua, 2.lua... */
abx_config *test_policy_config(const char *const *sources);
#define TEST_CONFIG(...) test_policy_config((const char *const[]){__VA_ARGS__, NULL})
#define TEST_POLICY(env, ...) test_policy_load((env), TEST_CONFIG(__VA_ARGS__))
/* Both take `config`. */
abx__policy *test_policy_load(const test_env *env, abx_config *config);
void test_policy_refused(const test_env *env, abx_config *config, int code, const char *message);

/* `request` is "[METHOD ]URL". Compares `expected` with "VERDICT RULE: REASON HANDLING TO", which
 * must start with it, or if it starts with "~" contain the rest. */
void test_policy_expect(abx__policy *policy, const char *request, const char *expected);
/* Compares a setting, given as "key" or "key.key", with JSON in which ' stands for ". */
void test_policy_setting(const abx__policy *policy, const char *key, const char *expected);
