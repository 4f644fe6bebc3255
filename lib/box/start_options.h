/* Lists the options of abx_box_start() and abx_box_fork(). One line here gives an option its check,
 * its member in abx__start_options and its entry in abx_methods(). agentbox.h describes each. */
#pragma once

#include "core/json.h"

/* A guest's memory, or its jail, depends on these, so a fork takes its source's. */
#define ABX__INHERITED_OPTIONS(X) \
  X(string, vmm)                  \
  X(string, accel)                \
  X(string, kernel)               \
  X(int, hang_timeout_ms)         \
  X(bool, require_jail)           \
  X(bool, allow_broad_workspace)

#define ABX__COMMON_OPTIONS(X) \
  X(string, name)              \
  X(bool, new)                 \
  X(string, name_hint)         \
  X(bool, keep)                \
  X(string, folder)            \
  X(bool, learn)               \
  X(string, audit)             \
  X(string, pcap)              \
  X(bool, sync)                \
  X(bool, dedicated)           \
  X(bool, await_approval)      \
  ABX__INHERITED_OPTIONS(X)

#define ABX__START_ONLY_OPTIONS(X) X(string, login)

#define ABX__FORK_ONLY_OPTIONS(X) \
  X(string, snapshot)             \
  X(bool, inherit)

#define ABX__ALL_OPTIONS(X) \
  ABX__COMMON_OPTIONS(X) ABX__START_ONLY_OPTIONS(X) ABX__FORK_ONLY_OPTIONS(X)

/* The shapes for abx__json_check(). */
#define ABX__OPTION_SHAPE(type, name) #name ":" #type " "
#define ABX__START_SHAPE \
  ABX__COMMON_OPTIONS(ABX__OPTION_SHAPE) ABX__START_ONLY_OPTIONS(ABX__OPTION_SHAPE)
#define ABX__FORK_SHAPE \
  ABX__COMMON_OPTIONS(ABX__OPTION_SHAPE) ABX__FORK_ONLY_OPTIONS(ABX__OPTION_SHAPE)

#define ABX__MEMBER_string(name) char *name;
#define ABX__MEMBER_int(name) int64_t name;
#define ABX__MEMBER_bool(name) bool name;
#define ABX__OPTION_MEMBER(type, name) ABX__MEMBER_##type(name)
#define ABX__OPTION_FLAG(type, name) bool name;

/* An option that was not given is NULL, 0 or false, unless abx__start_options_read() gives it a
 * default. The struct owns its strings. */
typedef struct abx__start_options {
  ABX__ALL_OPTIONS(ABX__OPTION_MEMBER)
  struct {
    ABX__ALL_OPTIONS(ABX__OPTION_FLAG)
  } given;
} abx__start_options;

/* Fills zeroed `options` from `map`, which fits a shape or is NULL. Free them even on failure. */
int abx__start_options_read(abx__start_options *options, const json_t *map, abx__error *error);
void abx__start_options_free(abx__start_options *options);

/* The inherited options that were given, as JSON, since another process may own the fork. */
json_t *abx__start_options_for_fork(const abx__start_options *options);
/* Takes from that map what the fork was not given itself. */
int abx__start_options_inherit(abx__start_options *options, const json_t *map, abx__error *error);
