/* Reads and writes the rules that the user has saved for a project. */
#include "policy/user/saved_rules.h"

#include <stdlib.h>
#include <unistd.h>

#include "core/text.h"
#include "loop/lock_wait.h"
#include "policy/load/layer.h"
#include "policy/owner.h"
#include "policy/user/user_record.h"
#include "policy/verdict.h"

static bool has_rule_lists(const json_t *record) {
  return json_is_array(json_object_get(record, "allow")) &&
         json_is_array(json_object_get(record, "deny"));
}

int abx__saved_rules_load(const abx__folders *state, const char *project, json_t **out,
                          abx__error *error) {
  char real[PATH_MAX], file[PATH_MAX];
  ABX__TRY(abx__resolve_links(project, real, NULL, error));
  ABX__TRY(abx__user_record_path(state, "rules", real, file, error));
  json_t *record = NULL;
  int rc = abx__json_load(file, ABX__USER_RECORD_VERSION, &record, error);
  if (rc == ABX_ENOENT) record = json_pack("{s[]s[]}", "allow", "deny");
  if (rc < 0 && rc != ABX_ENOENT) return rc;
  json_t *setup = json_object_get(record, "setup");
  *out = has_rule_lists(record) && (!setup || has_rule_lists(setup))
             ? json_pack("{sososOsOsO*}", "path", abx__json_text(file), "folder",
                         abx__json_text(real), "allow", json_object_get(record, "allow"), "deny",
                         json_object_get(record, "deny"), "setup", setup)
             : NULL;
  json_decref(record);
  if (*out) return 0;
  return abx__fail(error, ABX_EPROTO, "the saved rules in %s are damaged; mend or remove that file",
                   ABX__SHOWN(file));
}

static const char *text_of(const json_t *entry) {
  return json_string_value(json_is_object(entry) ? json_object_get(entry, "1") : entry);
}

/* Returns whether there was one. */
static bool drop_rule(json_t *list, const char *rule) {
  size_t len = strlen(rule), before = json_array_size(list);
  for (size_t i = json_array_size(list); i-- > 0;) {
    const char *text = text_of(json_array_get(list, i));
    if (text && strcspn(text, "=") == len && memcmp(text, rule, len) == 0)
      json_array_remove(list, i);
  }
  return json_array_size(list) < before;
}

static json_t *saved_form(const json_t *rule) {
  char *text = abx__rule_string(rule);
  json_t *methods = json_object_get(rule, "methods");
  json_t *entry = !methods ? json_string(text)
                           : json_pack("{sssOsO*}", "1", text, "methods", methods, "max_upload",
                                       json_object_get(rule, "max_upload"));
  free(text);
  return entry;
}

/* Fails if one of the saved `denials` leaves nothing of the allow rule `text`. */
static int check_not_denied(const json_t *denials, bool of_setup, const char *text,
                            abx__error *error) {
  abx__target target;
  abx__rules rules = {0};
  int rc = abx__target_parse(text, &target, error);
  for (size_t i = 0; rc == 0 && i < json_array_size(denials); i++) {
    const char *entry = json_string_value(json_array_get(denials, i));
    json_t *source = NULL;
    if (!entry || abx__rule_from_text(entry, false, &source, &(abx__error){0}) < 0) continue;
    rc = abx__rules_add(&rules, ABX__RULE_DENY, source, NULL, error);
    json_decref(source);
  }
  const abx__rule *denial = rc == 0 ? abx__rules_overruling(&rules, &target, text) : NULL;
  if (denial)
    rc = abx__fail(error, ABX_EPOLICY,
                   "the saved deny rule %s would still win; allow exactly that, with --save and "
                   "%s --setup, to take it back",
                   denial->text, of_setup ? "with" : "without");
  abx__rules_free(&rules);
  return rc;
}

static int write_record(json_t *saved, abx__error *error) {
  char file[PATH_MAX];
  ABX__TRY(abx__path(file, error, "%s", abx__json_string(saved, "path")));
  json_object_del(saved, "path");
  return abx__json_save(file, saved, ABX__USER_RECORD_VERSION, true, error);
}

static int save_rule(json_t *saved, bool of_setup, bool allows, const json_t *rule,
                     abx__error *error) {
  if (of_setup)
    json_object_update_missing_new(saved, json_pack("{s{s[]s[]}}", "setup", "allow", "deny"));
  json_t *lists = of_setup ? json_object_get(saved, "setup") : saved;
  const char *text = abx__json_string(rule, "rule");
  drop_rule(json_object_get(lists, "allow"), text);
  drop_rule(json_object_get(lists, "deny"), text);
  /* The box's own deny rules hold in its set-up too. */
  if (allows) ABX__TRY(check_not_denied(json_object_get(saved, "deny"), false, text, error));
  if (allows && of_setup)
    ABX__TRY(check_not_denied(json_object_get(lists, "deny"), true, text, error));
  int rc =
      json_array_append_new(json_object_get(lists, allows ? "allow" : "deny"), saved_form(rule));
  return rc < 0 ? abx__fail_memory(error) : write_record(saved, error);
}

static int lock_rules(abx__job *job, const abx__folders *state, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__user_record_folder(state, "rules", error));
  ABX__TRY(abx__path(path, error, "%s/rules/lock", state->config));
  return abx__lock_waiting(job, path, "another command to save its rule", false, error);
}

int abx__saved_rules_add(abx__job *job, const abx__folders *state, const char *project,
                         bool of_setup, bool allows, const json_t *rule, abx__error *error) {
  int lock = lock_rules(job, state, error);
  if (lock < 0) return lock;
  json_t *saved = NULL;
  int rc = abx__saved_rules_load(state, project, &saved, error);
  if (rc == 0) rc = save_rule(saved, of_setup, allows, rule, error);
  json_decref(saved);
  abx__close(&lock);
  return rc;
}

static int forget_rule(json_t *saved, bool of_setup, const char *text, abx__error *error) {
  json_t *lists = of_setup ? json_object_get(saved, "setup") : saved;
  bool allowed = drop_rule(json_object_get(lists, "allow"), text);
  if (drop_rule(json_object_get(lists, "deny"), text) || allowed) return write_record(saved, error);
  return abx__fail(error, ABX_ENOENT, "no rule %s is saved for this project%s", ABX__SHOWN(text),
                   of_setup ? "'s setup" : "");
}

int abx__saved_rules_forget(abx__job *job, const abx__folders *state, const char *project,
                            bool of_setup, const char *text, abx__error *error) {
  json_t *rule = NULL, *saved = NULL;
  /* A few rules can only be denials. */
  if (abx__rule_from_text(text, false, &rule, error) < 0)
    ABX__TRY(abx__rule_from_text(text, true, &rule, error));
  int lock = lock_rules(job, state, error);
  int rc = lock < 0 ? lock : abx__saved_rules_load(state, project, &saved, error);
  if (rc == 0) rc = forget_rule(saved, of_setup, abx__json_string(rule, "rule"), error);
  json_decref(saved);
  json_decref(rule);
  if (lock >= 0) abx__close(&lock);
  return rc;
}

static bool has_rule(const json_t *list, const char *rule) {
  json_t *copy = json_copy((json_t *)list);
  bool has = drop_rule(copy, rule);
  json_decref(copy);
  return has;
}

/* What the user has said of the same rule at the new place stands. */
static int add_denials(json_t *lists, const json_t *old) {
  json_t *denials = json_object_get(lists, "deny"), *entry;
  size_t i;
  json_array_foreach(json_object_get(old, "deny"), i, entry) {
    const char *text = text_of(entry);
    if (text && !has_rule(denials, text) && !has_rule(json_object_get(lists, "allow"), text) &&
        json_array_append(denials, entry) != 0)
      return -1;
  }
  return 0;
}

static int take_over(json_t *saved, json_t *old, abx__error *error) {
  if (access(abx__json_string(old, "path"), F_OK) != 0) return 0;
  json_t *setup = json_object_get(old, "setup");
  int failed;
  if (access(abx__json_string(saved, "path"), F_OK) != 0) {
    json_object_del(old, "path");
    json_object_del(old, "folder");
    failed = json_object_update(saved, old);
  } else {
    if (setup)
      json_object_update_missing_new(saved, json_pack("{s{s[]s[]}}", "setup", "allow", "deny"));
    failed = add_denials(saved, old) || add_denials(json_object_get(saved, "setup"), setup);
  }
  return failed ? abx__fail_memory(error) : write_record(saved, error);
}

int abx__saved_rules_follow(abx__job *job, const abx__folders *state, const char *from,
                            const char *to, abx__error *error) {
  int lock = lock_rules(job, state, error);
  if (lock < 0) return lock;
  json_t *old = NULL, *saved = NULL;
  int rc = abx__saved_rules_load(state, from, &old, error);
  if (rc == 0) rc = abx__saved_rules_load(state, to, &saved, error);
  if (rc == 0) rc = take_over(saved, old, error);
  json_decref(saved);
  json_decref(old);
  abx__close(&lock);
  return rc;
}

static int list_rules(json_t *out, const json_t *lists, const char *verdict, bool of_setup) {
  const json_t *list = json_object_get(lists, verdict);
  int failed = 0;
  for (size_t i = 0; i < json_array_size(list); i++) {
    const json_t *entry = json_array_get(list, i);
    if (text_of(entry))
      failed |= json_array_append_new(
          out, json_pack("{ss ss sb sb}", "verdict", verdict, "rule", text_of(entry), "setup",
                         of_setup, "read_only", json_is_object(entry)));
  }
  return failed;
}

int abx__saved_rules_list(const abx__folders *state, const char *project, json_t **out,
                          abx__error *error) {
  json_t *saved = NULL;
  ABX__TRY(abx__saved_rules_load(state, project, &saved, error));
  const json_t *setup = json_object_get(saved, "setup");
  *out = json_array();
  bool failed = !*out || list_rules(*out, saved, "allow", false) ||
                list_rules(*out, saved, "deny", false) || list_rules(*out, setup, "allow", true) ||
                list_rules(*out, setup, "deny", true);
  json_decref(saved);
  return failed ? abx__fail_memory(error) : 0;
}
