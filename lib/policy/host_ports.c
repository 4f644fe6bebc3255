/* Finds the ports that rules lead to the host's loopback. */
#include "policy/host_ports.h"

#include "policy/state.h"

static bool maps(const abx__rule *rule, uint16_t port) {
  return rule->to_host && abx__rule_covers(rule, ABX__TCP, port);
}

bool abx__policy_host_ports(const abx__policy *policy, size_t max, abx__buf *out) {
  static const abx__target localhost = {.kind = ABX__HOST_NAME, .name = "localhost"};
  uint8_t listed[(UINT16_MAX + 1) / 8] = {0};
  size_t count = 0;
  bool fits = true;
  for (const abx__rule *rule = abx__rules_of(&policy->rules, &localhost); rule;
       rule = rule->older) {
    unsigned first = rule->first_port ? rule->first_port : 80;
    unsigned last = rule->first_port ? rule->last_port : 443;
    if (rule->to_host && rule->first_port && last - first >= max) {
      fits = false;
      continue;
    }
    for (unsigned port = first; rule->to_host && port <= last; port++) {
      if (!maps(rule, (uint16_t)port) || listed[port / 8] >> port % 8 & 1) continue;
      if (count++ == max) return false;
      listed[port / 8] |= (uint8_t)(1 << port % 8);
      abx__buf_u16(out, (uint16_t)port);
    }
  }
  return fits;
}

bool abx__policy_dials_port(const abx__policy *policy, uint16_t port) {
  for (size_t i = 0; i < policy->rules.count; i++) {
    const abx__rule *rule = policy->rules.all[i];
    if (rule->to_port ? rule->to_port == port : maps(rule, port)) return true;
  }
  return false;
}
