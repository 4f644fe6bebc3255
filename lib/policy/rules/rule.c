/* Indexes network rules by host. Rules are found by hashing: a name costs one look-up for each of
 * its labels, and an address one for each prefix length in use, however many hosts have rules. */
#include "policy/rules/rule.h"

#include <stdlib.h>

#include "core/text.h"

enum { NETWORK_KEY_SIZE = 2 * sizeof(abx__address) + 4 };

static const char *network_key(const abx__address *address, unsigned bits,
                               char out[NETWORK_KEY_SIZE]) {
  uint8_t bytes[1 + sizeof *address] = {(uint8_t)bits};
  abx__address start = abx__address_masked(address, bits);
  memcpy(bytes + 1, &start, sizeof start);
  out[0] = '/';
  abx__hex(out + 1, bytes, sizeof bytes);
  return out;
}

static const char *host_key(const abx__target *target, char out[NETWORK_KEY_SIZE]) {
  if (target->kind == ABX__HOST_NETWORK) return network_key(&target->network, target->bits, out);
  return target->kind == ABX__HOST_ANY ? "*" : target->name;
}

static abx__rule *newest_of(const abx__rules *rules, const char *key) {
  json_t *position = json_object_get(rules->newest, key);
  return position ? rules->all[json_integer_value(position)] : NULL;
}

abx__rule *abx__rules_of(const abx__rules *rules, const abx__target *target) {
  char key[NETWORK_KEY_SIZE];
  return newest_of(rules, host_key(target, key));
}

json_t *abx__rule_source(const abx__target *target) {
  char text[ABX__TARGET_TEXT_SIZE];
  abx__target_text(target, text);
  if (!*target->to_host) return json_pack("{ss}", "rule", text);
  abx__buf to = {0};
  abx__buf_printf(&to, strchr(target->to_host, ':') ? "[%s]" : "%s", target->to_host);
  if (target->to_port) abx__buf_printf(&to, ":%u", target->to_port);
  json_t *source = to.bad ? NULL
                          : json_pack("{ssssss}", "rule", text, "to", (char *)to.data, "to_host",
                                      target->to_host);
  abx__buf_free(&to);
  return source;
}

char *abx__rule_string(const json_t *source) {
  const char *to = abx__json_string(source, "to");
  return abx__format("%s%s%s", abx__json_string(source, "rule"), to ? "=" : "", to ? to : "");
}

static abx__tristate choice(const json_t *source, const char *key) {
  json_t *value = json_object_get(source, key);
  if (!value) return ABX__UNSET;
  return json_is_true(value) ? ABX__YES : ABX__NO;
}

static bool private_by_default(const abx__target *target) {
  if (target->kind != ABX__HOST_NETWORK) return target->kind == ABX__HOST_NAME;
  return abx__address_classify(&target->network) == ABX__ADDRESS_PRIVATE;
}

static bool make_room(abx__rules *rules) {
  if (!rules->newest && !(rules->newest = json_object())) return false;
  if (rules->count < rules->capacity) return true;
  size_t capacity = rules->capacity ? 2 * rules->capacity : 16;
  abx__rule **all = realloc(rules->all, capacity * sizeof(abx__rule *));
  if (!all) return false;
  rules->all = all;
  rules->capacity = capacity;
  return true;
}

int abx__rules_add(abx__rules *rules, abx__network_rule_kind kind, json_t *source, abx__rule **out,
                   abx__error *error) {
  abx__target target;
  const char *text = abx__json_string(source, "rule"), *to = abx__json_string(source, "to");
  ABX__TRY(abx__target_parse(text, &target, error));
  if (to) ABX__TRY(abx__target_parse_to(to, &target, error));
  abx__rule *rule = make_room(rules) ? malloc(sizeof *rule) : NULL;
  if (!rule) return abx__fail_memory(error);
  json_t *max_upload = json_object_get(source, "max_upload");
  *rule = (abx__rule){
      .older = abx__rules_of(rules, &target),
      .kind = kind,
      .scheme = target.scheme,
      .first_port = target.first_port,
      .last_port = target.last_port,
      .to_port = target.to_port,
      .inspect = choice(source, "inspect"),
      .private_ok = choice(source, "private"),
      .private_by_default = private_by_default(&target),
      .text = text,
      .to_host = abx__json_string(source, "to_host"),
      .methods = json_object_get(source, "methods"),
      .paths = json_object_get(source, "paths"),
      .body = json_object_get(source, "body"),
      .max_upload = max_upload ? (uint64_t)json_integer_value(max_upload) : UINT64_MAX,
      .source = source,
  };
  rules->checks_bodies |= rule->body != NULL;
  char key[NETWORK_KEY_SIZE];
  if (json_object_set_new(rules->newest, host_key(&target, key),
                          json_integer((json_int_t)rules->count)) < 0) {
    free(rule);
    return abx__fail_memory(error);
  }
  json_incref(source);
  rules->all[rules->count++] = rule;
  if (target.kind == ABX__HOST_NETWORK)
    rules->prefix_lengths[target.bits / 64] |= UINT64_C(1) << target.bits % 64;
  if (out) *out = rule;
  return 0;
}

void abx__rules_free(abx__rules *rules) {
  for (size_t i = 0; i < rules->count; i++) {
    json_decref(rules->all[i]->source);
    free(rules->all[i]);
  }
  free(rules->all);
  json_decref(rules->newest);
  *rules = (abx__rules){0};
}

static void consider(const abx__rules *rules, const char *key, abx__candidates *out) {
  abx__rule *rule = newest_of(rules, key);
  if (rule && out->count < ABX__COUNT(out->hosts)) out->hosts[out->count++] = rule;
}

static void consider_networks(const abx__rules *rules, const abx__address *address,
                              abx__candidates *out) {
  char key[NETWORK_KEY_SIZE];
  unsigned shortest = abx__address_is_v4(address) ? 96 : 0;
  for (unsigned bits = 129; bits-- > shortest;)
    if (rules->prefix_lengths[bits / 64] >> bits % 64 & 1)
      consider(rules, network_key(address, bits, key), out);
}

void abx__rules_find(const abx__rules *rules, const char *host, const abx__address *address,
                     abx__candidates *out) {
  out->count = 0;
  if (host) {
    consider(rules, host, out);
    for (const char *dot = strchr(host, '.'); dot; dot = strchr(dot + 1, '.'))
      consider(rules, dot, out);
  } else {
    abx__address inner = abx__address_unwrapped(address);
    consider_networks(rules, address, out);
    if (memcmp(&inner, address, sizeof inner) != 0) consider_networks(rules, &inner, out);
  }
  consider(rules, "*", out);
}

bool abx__rule_covers(const abx__rule *rule, abx__protocol protocol, uint16_t port) {
  static const abx__scheme schemes[] = {
      [ABX__TCP] = ABX__SCHEME_TCP, [ABX__UDP] = ABX__SCHEME_UDP, [ABX__ICMP] = ABX__SCHEME_ICMP};
  bool web_only = rule->scheme == ABX__SCHEME_NONE && rule->kind != ABX__RULE_DENY;
  if (rule->withdrawn || (web_only && protocol != ABX__TCP)) return false;
  if (rule->scheme != ABX__SCHEME_NONE && rule->scheme != schemes[protocol]) return false;
  if (rule->first_port) return port >= rule->first_port && port <= rule->last_port;
  return !web_only || port == 80 || port == 443;
}
