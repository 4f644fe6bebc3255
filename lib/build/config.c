/* Implements the instructions that change only an image's configuration, and ARG. */
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "build/state.h"
#include "core/text.h"

enum { MAX_PORT = 65535, MAX_VARIABLES_SIZE = 2 << 20 };

/* Takes `value`. */
static int set(abx__step *step, json_t *map, const char *key, json_t *value) {
  if (*key && abx__utf8_valid(key, strlen(key)))
    return json_object_set_new(map, key, value) < 0 ? abx__fail_memory(step->error) : 0;
  json_decref(value);
  return abx__fail(step->error, ABX_EINVAL, "the name '%s' is empty or not UTF-8", ABX__SHOWN(key));
}

static json_t *member(abx__step *step, const char *key, bool is_list) {
  json_t *config = step->stage->config, *found = json_object_get(config, key);
  if (is_list ? !json_is_array(found) : !json_is_object(found))
    json_object_set_new(config, key, is_list ? json_array() : json_object());
  return json_object_get(config, key);
}

/* `*value` is NULL without an "=". */
static int split_pair(abx__step *step, const char *word, const char **name, const char **value) {
  size_t len = strcspn(word, "=");
  const char *raw = json_string_value(abx__step_keep(step, abx__json_bytes(word, len)));
  *value = NULL;
  if (!raw) return abx__fail_memory(step->error);
  ABX__TRY(abx__step_expand(step, raw, name));
  return word[len] ? abx__step_expand(step, word + len + 1, value) : 0;
}

/* What follows the first word. */
static const char *rest_of(const abx__step *step) {
  const char *rest = abx__json_string(step->json, "text") + strlen(abx__word_at(step->words, 0));
  return rest + strspn(rest, " \t");
}

/* A few lines could otherwise double a value until memory runs out. */
static int check_room(abx__step *step, const char *value) {
  const char *name;
  json_t *held;
  size_t size = strlen(value) * json_array_size(step->words);
  json_object_foreach(step->variables, name, held) size += json_string_length(held);
  if (size <= MAX_VARIABLES_SIZE) return 0;
  return abx__fail(step->error, ABX_ELIMIT, "the variables are larger than %s",
                   ABX__SIZE_TEXT(MAX_VARIABLES_SIZE));
}

static int each_pair(abx__step *step, int (*put)(abx__step *, const char *, const char *)) {
  const char *word, *name = "", *value;
  for (size_t i = 0; (word = abx__word_at(step->words, i)); i++) {
    ABX__TRY(split_pair(step, word, &name, &value));
    bool is_old_form = !value;
    if (is_old_form) ABX__TRY(abx__step_expand(step, rest_of(step), &value));
    ABX__TRY(check_room(step, value));
    ABX__TRY(put(step, name, value));
    if (is_old_form) break;
  }
  return 0;
}

static int put_variable(abx__step *step, const char *name, const char *value) {
  json_t *env = member(step, "Env", true);
  size_t len = strlen(name), index = 0;
  if (!len || strchr(name, '=') || !abx__utf8_valid(name, len))
    return abx__fail(step->error, ABX_EINVAL, "'%s' cannot name a variable", ABX__SHOWN(name));
  for (const char *entry; (entry = abx__word_at(env, index)); index++)
    if (strncmp(entry, name, len) == 0 && entry[len] == '=') break;
  char *entry = abx__format("%s=%s", name, value);
  json_array_remove(env, index);
  int rc = entry ? json_array_insert_new(env, index, abx__json_text(entry)) : -1;
  free(entry);
  return rc < 0 ? abx__fail_memory(step->error) : 0;
}

static int put_label(abx__step *step, const char *name, const char *value) {
  return set(step, member(step, "Labels", false), name, abx__json_text(value));
}

static int env(abx__step *step) { return each_pair(step, put_variable); }
static int label(abx__step *step) { return each_pair(step, put_label); }

static int arg(abx__step *step) {
  abx__builder *builder = step->builder;
  const char *word, *name = "", *value;
  for (size_t i = 0; (word = abx__word_at(step->words, i)); i++) {
    ABX__TRY(split_pair(step, word, &name, &value));
    ABX__TRY(set(step, builder->used_args, name, json_true()));
    const char *given = abx__json_string(builder->spec->args, name);
    if (given || !value) value = given ? given : abx__json_string(builder->global_args, name);
    if (!value) continue;
    ABX__TRY(check_room(step, value));
    ABX__TRY(set(step, step->stage ? step->stage->args : builder->global_args, name,
                 abx__json_text(value)));
  }
  return 0;
}

static json_t *command_of(abx__step *step) {
  if (abx__json_bool(step->json, "exec") || !json_array_size(step->words))
    return json_deep_copy(step->words);
  return json_incref(abx__step_shell(step, abx__step_script(step)));
}

static int cmd(abx__step *step) {
  step->stage->has_own_command = true;
  return set(step, step->stage->config, "Cmd", command_of(step));
}

static int entrypoint(abx__step *step) {
  if (!step->stage->has_own_command) json_object_del(step->stage->config, "Cmd");
  return set(step, step->stage->config, "Entrypoint", command_of(step));
}

static int shell(abx__step *step) {
  return set(step, step->stage->config, "Shell", command_of(step));
}

static int set_word(abx__step *step, const char *key) {
  const char *word;
  ABX__TRY(abx__step_expand(step, abx__word_at(step->words, 0), &word));
  return set(step, step->stage->config, key, abx__json_text(word));
}

static int user(abx__step *step) { return set_word(step, "User"); }
static int stopsignal(abx__step *step) { return set_word(step, "StopSignal"); }

static int maintainer(abx__step *step) {
  return put_label(step, "maintainer", abx__json_string(step->json, "text"));
}

static int onbuild(abx__step *step) {
  int rc = json_array_append(member(step, "OnBuild", true), abx__step_script(step));
  return rc < 0 ? abx__fail_memory(step->error) : 0;
}

static int volume(abx__step *step) {
  const char *word;
  for (size_t i = 0; (word = abx__word_at(step->words, i)); i++) {
    ABX__TRY(abx__step_expand(step, word, &word));
    ABX__TRY(set(step, member(step, "Volumes", false), word, json_object()));
  }
  return 0;
}

static int expose_range(abx__step *step, const char *word) {
  char *end, key[32];
  const char *colon = strrchr(word, ':');
  unsigned long first = strtoul(colon ? colon + 1 : word, &end, 10);
  unsigned long last = *end == '-' ? strtoul(end + 1, &end, 10) : first;
  const char *protocol = !*end || strcasecmp(end, "/tcp") == 0 ? "tcp"
                         : strcasecmp(end, "/udp") == 0        ? "udp"
                         : strcasecmp(end, "/sctp") == 0       ? "sctp"
                                                               : NULL;
  if (!protocol || !first || last < first || last > MAX_PORT)
    return abx__fail(step->error, ABX_EINVAL, "'%s' is not PORT[-PORT][/PROTOCOL]",
                     ABX__SHOWN(word));
  for (; first <= last; first++) {
    snprintf(key, sizeof key, "%lu/%s", first, protocol);
    ABX__TRY(set(step, member(step, "ExposedPorts", false), key, json_object()));
  }
  return 0;
}

static int expose(abx__step *step) {
  const char *text;
  ABX__TRY(abx__step_expand(step, abx__json_string(step->json, "text"), &text));
  const json_t *ports = abx__step_keep(step, abx__dockerfile_split(text, step->builder->escape));
  for (size_t i = 0; abx__word_at(ports, i); i++)
    ABX__TRY(expose_range(step, abx__word_at(ports, i)));
  return ports ? 0 : abx__fail_memory(step->error);
}

/* "1m30s" in nanoseconds, or a bare count; negative if it is neither. */
static double amount_of(const char *text, bool has_units) {
  static const struct {
    const char *name;
    double size;
  } units[] = {{"ns", 1}, {"us", 1e3}, {"ms", 1e6}, {"s", 1e9}, {"m", 6e10}, {"h", 3.6e12}};
  double total = 0;
  do {
    double number = 0, scale = 1;
    if (*text < '0' || *text > '9') return -1;
    for (; *text >= '0' && *text <= '9'; text++) number = number * 10 + (*text - '0');
    if (!*text && (!has_units || number == 0)) return total + number;
    if (*text == '.')
      while (*++text >= '0' && *text <= '9') number += (*text - '0') * (scale /= 10);
    size_t unit = 0;
    while (unit < ABX__COUNT(units) && !abx__starts_with(text, units[unit].name)) unit++;
    if (!has_units || unit == ABX__COUNT(units)) return -1;
    text += strlen(units[unit].name);
    total += number * units[unit].size;
  } while (*text);
  return total;
}

static int healthcheck(abx__step *step) {
  static const char *const flags[][2] = {{"retries", "Retries"},
                                         {"interval", "Interval"},
                                         {"timeout", "Timeout"},
                                         {"start-period", "StartPeriod"},
                                         {"start-interval", "StartInterval"}};
  const char *command = rest_of(step), *text;
  json_t *test = command[0] == '[' ? json_loads(command, 0, NULL) : NULL;
  if (test)
    json_array_insert_new(test, 0, json_string("CMD"));
  else
    test = *command ? json_pack("[so]", "CMD-SHELL", abx__json_text(command))
                    : json_pack("[s]", "NONE");
  json_t *check = json_pack("{so}", "Test", test);
  ABX__TRY(set(step, step->stage->config, "Healthcheck", check));
  for (size_t i = 0; i < ABX__COUNT(flags); i++) {
    ABX__TRY(abx__step_flag(step, flags[i][0], &text));
    double amount = text ? amount_of(text, i > 0) : 0;
    if (amount < 0 || amount > 1e18)
      return abx__fail(step->error, ABX_EINVAL, "--%s needs %s", flags[i][0],
                       i ? "a duration, such as 30s" : "a number");
    if (text) ABX__TRY(set(step, check, flags[i][1], json_integer((json_int_t)amount)));
  }
  return 0;
}

int abx__step_configure(abx__step *step) {
  static const struct {
    const char *name;
    int (*act)(abx__step *step);
  } actions[] = {{"ARG", arg},         {"CMD", cmd},
                 {"ENV", env},         {"ENTRYPOINT", entrypoint},
                 {"EXPOSE", expose},   {"HEALTHCHECK", healthcheck},
                 {"LABEL", label},     {"MAINTAINER", maintainer},
                 {"ONBUILD", onbuild}, {"SHELL", shell},
                 {"USER", user},       {"STOPSIGNAL", stopsignal},
                 {"VOLUME", volume}};
  const char *name = abx__json_string(step->json, "name");
  for (size_t i = 0; i < ABX__COUNT(actions); i++)
    if (strcmp(name, actions[i].name) == 0) return actions[i].act(step);
  return abx__fail(step->error, ABX_ENOTSUP, "%s is not supported", name);
}
