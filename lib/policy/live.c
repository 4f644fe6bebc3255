/* Keeps what changes in a policy while its box runs: resolved addresses, and added rules. */
#include "core/text.h"
#include "policy/load/values.h"
#include "policy/state.h"

enum { MAX_LIVE_RULES = 10000 };

void abx__policy_set_owner(abx__policy *policy, const abx__policy_owner *owner) {
  policy->owner = owner ? *owner : (abx__policy_owner){0};
  if (!policy->owner.print) return;
  for (size_t i = 0; i < json_array_size(policy->printed); i++)
    policy->owner.print(policy->owner.user, json_incref(json_array_get(policy->printed, i)));
  json_array_clear(policy->printed);
}

void abx__policy_learn(abx__policy *policy) { policy->learns = true; }

bool abx__policy_has_allow_rule(const abx__policy *policy, const abx__question *connect) {
  abx__verdict verdict;
  return !policy->settings.offline &&
         abx__rules_judge(&policy->rules, connect, &verdict) == ABX__ALLOWED;
}

bool abx__policy_check_address(const abx__policy *policy, const abx__question *connect,
                               const abx__verdict *verdict, const abx__address *resolved,
                               abx__verdict *refusal) {
  abx__address_kind kind = abx__address_classify(resolved);
  bool private_ok = verdict->private_ok;
  char text[ABX__ADDRESS_TEXT_SIZE];
  abx__address_text(resolved, text);
  abx__verdict why = {.max_upload = UINT64_MAX};
  if (abx__rules_forbid(&policy->rules, connect, resolved, &why))
    abx__verdict_deny(&why, why.rule, "%s is denied by the rule %s", text, why.rule);
  else if (kind == ABX__ADDRESS_LOCAL || abx__address_is_own(resolved))
    abx__verdict_deny(&why, "address",
                      "%s is a loopback, link-local or reserved address, or the host's own; only "
                      "a rule with `to` reaches one",
                      text);
  else if (kind == ABX__ADDRESS_PRIVATE && !private_ok)
    abx__verdict_deny(&why, "address",
                      "%s is a private address; it needs a rule that names the host exactly, or "
                      "has private = true",
                      text);
  else
    return true;
  *refusal = why;
  return false;
}

void abx__policy_watch(abx__policy *policy, abx__policy_watcher *watcher) {
  abx__list_append(&policy->watchers, &watcher->node);
}

bool abx__policy_revoked(const abx__policy *policy, const abx__question *question,
                         const abx__address *resolved, abx__verdict *refusal) {
  return abx__rules_forbid(&policy->rules, question, NULL, refusal) ||
         (resolved && abx__rules_forbid(&policy->rules, question, resolved, refusal));
}

/* Takes `value`. */
static int read_rule(json_t *value, bool allows, json_t **rule, abx__error *error) {
  abx__layer layer = {.origin = allows ? "allow" : "deny"};
  abx__error why;
  abx__fail_memory(&why);
  abx__item item = {&(abx__reading){&layer, NULL, &why}, NULL, value};
  *rule = !value ? NULL : allows ? abx__read_allow(item) : abx__read_deny(item);
  json_decref(value);
  return *rule ? 0 : abx__fail(error, why.code, "%s", why.text);
}

int abx__rule_from_text(const char *text, bool allows, json_t **rule, abx__error *error) {
  return read_rule(abx__json_text(text), allows, rule, error);
}

int abx__read_only_rule(const char *text, json_t **rule, abx__error *error) {
  json_t *value = json_pack("{so s[ss] si}", "1", abx__json_text(text), "methods", "GET", "HEAD",
                            "max_upload", 0);
  return read_rule(value, true, rule, error);
}

/* NULL for a network. As a name, a wildcard matches just the wildcards that cover it. */
static const char *name_of(const abx__target *target, char out[ABX__HOST_SIZE + 1]) {
  *out = '*';
  memcpy(out + (target->kind != ABX__HOST_NAME), target->name, strlen(target->name) + 1);
  return target->kind == ABX__HOST_NETWORK ? NULL : out;
}

const abx__rule *abx__rules_overruling(const abx__rules *rules, const abx__target *target,
                                       const char *text) {
  char name[ABX__HOST_SIZE + 1];
  abx__candidates found;
  abx__rules_find(rules, name_of(target, name), &target->network, &found);
  bool is_one_host = target->kind != ABX__HOST_NETWORK || target->bits == 128;
  for (size_t i = 0; i < found.count; i++) {
    for (const abx__rule *rule = found.hosts[i]; rule; rule = rule->older) {
      if (rule->kind != ABX__RULE_DENY || rule->withdrawn || rule->methods || rule->paths) continue;
      bool is_total = is_one_host && rule->scheme == ABX__SCHEME_NONE && !rule->first_port;
      if (strcmp(rule->text, text) == 0 ? !rule->removable : is_total) return rule;
    }
  }
  return NULL;
}

static int clear_the_way(abx__policy *policy, const char *text, abx__error *error) {
  abx__target target;
  ABX__TRY(abx__target_parse(text, &target, error));
  if (policy->settings.offline)
    return abx__fail(error, ABX_EPOLICY, "the box is offline, whatever is allowed");
  const abx__rule *denial = abx__rules_overruling(&policy->rules, &target, text);
  if (denial)
    return abx__fail(error, ABX_EPOLICY, "the deny rule %s would still win; %s", denial->text,
                     denial->removable ? "allow exactly that to take it back"
                                       : "take it out of the policy and start the box again");
  for (abx__rule *rule = abx__rules_of(&policy->rules, &target); rule; rule = rule->older)
    if (rule->kind == ABX__RULE_DENY && rule->removable && strcmp(rule->text, text) == 0)
      rule->withdrawn = true;
  return 0;
}

bool abx__policy_loaded_denial(const abx__policy *policy, const char *text) {
  abx__target target;
  if (abx__target_parse(text, &target, &(abx__error){0}) < 0) return false;
  for (const abx__rule *rule = abx__rules_of(&policy->rules, &target); rule; rule = rule->older)
    if (rule->kind == ABX__RULE_DENY && !rule->live && strcmp(rule->text, text) == 0) return true;
  return false;
}

/* They are narrowed and not withdrawn, so that a `to` among them still holds. */
static void narrow_older_rules(const abx__rule *newest) {
  for (abx__rule *rule = newest->older; rule; rule = rule->older) {
    if (rule->kind != ABX__RULE_ALLOW || !rule->removable || strcmp(rule->text, newest->text) != 0)
      continue;
    rule->methods = newest->methods;
    rule->max_upload = newest->max_upload;
  }
}

const char *abx__policy_wider_rule(const abx__policy *policy, const char *text) {
  abx__target target;
  char name[ABX__HOST_SIZE + 1];
  if (abx__target_parse(text, &target, &(abx__error){0}) < 0) return NULL;
  abx__question connect = {ABX__ON_CONNECT, name_of(&target, name), .address = target.network,
                           .port = target.first_port ? target.first_port : 443};
  const abx__rule *rule =
      abx__rules_writing(&policy->rules, &connect, target.first_port ? target.last_port : 443);
  connect.port = 80;
  if (!rule && !target.first_port) rule = abx__rules_writing(&policy->rules, &connect, 80);
  return rule ? rule->text : NULL;
}

int abx__policy_add_rule(abx__policy *policy, bool allows, json_t *source, abx__error *error) {
  if (policy->live_rules == MAX_LIVE_RULES)
    return abx__fail(error, ABX_ELIMIT, "at most %d rules can be added while a box runs",
                     MAX_LIVE_RULES);
  if (allows) ABX__TRY(clear_the_way(policy, abx__json_string(source, "rule"), error));
  abx__rule *rule;
  ABX__TRY(abx__rules_add(&policy->rules, allows ? ABX__RULE_ALLOW : ABX__RULE_DENY, source, &rule,
                          error));
  rule->live = rule->removable = true;
  if (allows && rule->methods) narrow_older_rules(rule);
  policy->live_rules++;
  abx__trials_review(policy);
  /* A watcher may remove any watcher, so each is put back before it is called. */
  abx__list untold = {0};
  for (abx__node *node; (node = abx__list_pop(&policy->watchers));) abx__list_append(&untold, node);
  for (abx__node *node; (node = abx__list_pop(&untold));) {
    abx__policy_watcher *watcher = ABX__OWNER(node, abx__policy_watcher, node);
    abx__list_append(&policy->watchers, node);
    watcher->changed(watcher);
  }
  return 0;
}
