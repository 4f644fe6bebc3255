/* Keeps the allow and deny rules that the user has saved for a project. Blocking. */
#pragma once

#include "core/json.h"
#include "loop/ctx.h"
#include "loop/job.h"

/* Gives {allow, deny, setup?: {allow, deny}}, lists of rules as a policy has them, and the `path`
 * of the file that holds them. */
int abx__saved_rules_load(const abx__folders *state, const char *project, json_t **out,
                          abx__error *error);
/* `rule` is abx__rule_from_text()'s or abx__read_only_rule()'s. It displaces saved rules of the
 * same string form. */
int abx__saved_rules_add(abx__job *job, const abx__folders *state, const char *project,
                         bool of_setup, bool allows, const json_t *rule, abx__error *error);
/* Deletes the allow or deny rule whose string form is that of `text`; ABX_ENOENT if none is. */
int abx__saved_rules_forget(abx__job *job, const abx__folders *state, const char *project,
                            bool of_setup, const char *text, abx__error *error);
/* Gives [{verdict, rule, setup, read_only}]. */
int abx__saved_rules_list(const abx__folders *state, const char *project, json_t **out,
                          abx__error *error);
/* Gives a project that has moved its rules. The old path keeps them, for the boxes that are still
 * there. If the new one has rules already, it gains only the denials. */
int abx__saved_rules_follow(abx__job *job, const abx__folders *state, const char *from,
                            const char *to, abx__error *error);
