/* Keeps the prompts that an agent gets as arguments out of the audit log. No I/O. */
#pragma once

#include "core/json.h"

/* Whether `argv` starts one of the programs in the setting `private_arguments`. */
bool abx__takes_prompts(const json_t *settings, const json_t *argv);
/* A new list with only the program and the names of its options. */
json_t *abx__without_prompts(const json_t *argv);
/* A new reference to what the log may have of `argv`. */
json_t *abx__loggable_arguments(const json_t *settings, json_t *argv);
