/* Tells whether a lookup would reveal anything that a connection could not. */
#include "policy/lookups.h"

#include "policy/state.h"

static bool leads_to_lookup(const abx__policy *policy, const abx__rule *rule, const char *name) {
  if (rule->kind != ABX__RULE_ALLOW || rule->withdrawn) return false;
  /* Under a wildcard the guest chooses the name, and a hook might refuse the connection. */
  if (policy->has_hook[ABX__ON_CONNECT]) {
    abx__target target;
    if (abx__target_parse(rule->text, &target, NULL) < 0 || target.kind != ABX__HOST_NAME)
      return false;
  }
  abx__question connect = {ABX__ON_CONNECT, name,
                           .protocol = rule->scheme == ABX__SCHEME_UDP ? ABX__UDP : ABX__TCP,
                           .port = rule->first_port ? rule->first_port : 443};
  abx__verdict verdict;
  return abx__rules_judge(&policy->rules, &connect, &verdict) == ABX__ALLOWED && !verdict.to_host;
}

bool abx__policy_would_resolve(const abx__policy *policy, const char *name) {
  abx__candidates found;
  abx__rules_find(&policy->rules, name, NULL, &found);
  for (size_t i = 0; i < found.count; i++)
    for (const abx__rule *rule = found.hosts[i]; rule; rule = rule->older)
      if (leads_to_lookup(policy, rule, name)) return true;
  return false;
}
