/* Finds an agent's command lines, and replaces each word that may be a prompt. */
#include "box/exec/prompts.h"

#include "core/text.h"

static const char *word_at(const json_t *list, size_t index) {
  const char *word = json_string_value(json_array_get(list, index));
  return word ? word : "";
}

/* The kernel puts a script's interpreter before it. */
static size_t program_index(const json_t *argv) {
  return strcmp(word_at(argv, 0), "/bin/sh") == 0 && *word_at(argv, 1) == '/';
}

bool abx__takes_prompts(const json_t *settings, const json_t *argv) {
  const json_t *names = json_object_get(settings, "private_arguments");
  const char *program = word_at(argv, program_index(argv)), *slash = strrchr(program, '/');
  for (size_t i = 0; i < json_array_size(names); i++)
    if (strcmp(word_at(names, i), slash ? slash + 1 : program) == 0) return true;
  return false;
}

static json_t *option_name(const char *word) {
  bool is_long = abx__starts_with(word, "--");
  size_t len = strspn(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-");
  if (is_long && word[len] == '=') return json_sprintf("%.*s=***", (int)len, word);
  return json_string(!word[len] && (is_long || (*word == '-' && len <= 2)) ? word : "***");
}

json_t *abx__without_prompts(const json_t *argv) {
  json_t *shown = json_array();
  for (size_t i = 0; i < json_array_size(argv); i++)
    json_array_append_new(shown, i <= program_index(argv) ? json_incref(json_array_get(argv, i))
                                                          : option_name(word_at(argv, i)));
  return shown;
}

json_t *abx__loggable_arguments(const json_t *settings, json_t *argv) {
  return abx__takes_prompts(settings, argv) ? abx__without_prompts(argv) : json_incref(argv);
}
