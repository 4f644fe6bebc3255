#include "policy/trust.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/hash.h"
#include "core/text.h"
#include "policy/layer.h"
#include "policy/owner.h"
#include "policy/verdict.h"

#define POLICY_TRUST "trust"
#define IMAGE_TRUST "trust/images"

enum { RECORD_VERSION = 1, MAX_LINKS = 40, MAX_KEPT_SOURCE = 256 << 10 };

/* One file for each subject, so that no two commands rewrite the same list. */
static int record_path(const abx__folders *state, const char *kind, const char *subject,
                       char out[PATH_MAX], abx__error *error) {
  char hash[ABX__HASH_HEX_SIZE];
  abx__hash_hex(subject, strlen(subject), hash);
  return abx__path(out, error, "%s/%s/%.32s.json", state->config, kind, hash);
}

static int make_record_folder(const abx__folders *state, const char *kind, abx__error *error) {
  char folder[PATH_MAX];
  ABX__TRY(abx__path(folder, error, "%s/%s", state->config, kind));
  return abx__make_folders(folder, 0700, error);
}

/* An image's files are trusted apart, since nobody was shown what they would grant as a policy. */
static const char *kind_of(const json_t *facts) {
  return abx__json_bool(facts, "image") ? IMAGE_TRUST : POLICY_TRUST;
}

/* As realpath(), but it lists the links that it follows, and the file itself may be missing. */
static int resolve(const char *path, char real[PATH_MAX], json_t *links, abx__error *error) {
  char pending[PATH_MAX], next[PATH_MAX], target[PATH_MAX];
  ABX__TRY(abx__path(pending, error, "%s", path));
  *real = '\0';
  size_t followed = 0;
  for (char *rest = pending, *name; (name = strsep(&rest, "/"));) {
    if (strcmp(name, "..") == 0 && *real) *strrchr(real, '/') = '\0';
    if (!*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0) continue;
    ABX__TRY(abx__path(next, error, "%s/%s", real, name));
    ssize_t len = readlink(next, target, sizeof target);
    if (len < 0) {
      memcpy(real, next, strlen(next) + 1);
      continue;
    }
    if (++followed > MAX_LINKS)
      return abx__fail(error, ABX_EPOLICY, "%s leads through too many links", ABX__SHOWN(path));
    if (links && json_array_append_new(links, abx__json_text(next)) < 0)
      return abx__fail_memory(error);
    if (*target == '/') *real = '\0';
    ABX__TRY(abx__path(next, error, "%.*s/%s", (int)len, target, rest ? rest : ""));
    rest = memcpy(pending, next, strlen(next) + 1);
  }
  if (!*real) memcpy(real, "/", 2);
  return 0;
}

static int read_regular(const char *real, const char *shown, abx__buf *content, abx__error *error) {
  int fd = open(real, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW | O_NOCTTY), rc = 0;
  struct stat status;
  if (fd < 0 || fstat(fd, &status) < 0) {
    rc = abx__fail_errno(error, "cannot read the policy %s", shown);
  } else if (!S_ISREG(status.st_mode)) {
    rc = abx__fail(error, ABX_EPOLICY, "the policy %s is not a regular file", shown);
  } else if (status.st_size > ABX__MAX_POLICY_SIZE) {
    rc = abx__fail(error, ABX_ELIMIT, "the policy %s is over %s", shown,
                   ABX__SIZE_TEXT(ABX__MAX_POLICY_SIZE));
  } else {
    uint8_t *room = abx__buf_reserve(content, (size_t)status.st_size + 1);
    ssize_t len = room ? abx__read_full(fd, room, (size_t)status.st_size) : -1;
    if (len < 0)
      rc = abx__fail_errno(error, "cannot read the policy %s", shown);
    else
      abx__buf_commit(content, (size_t)len);
  }
  abx__close(&fd);
  return rc;
}

int abx__policy_file_read(const char *path, abx__buf *content, json_t **facts, abx__error *error) {
  char real[PATH_MAX], parent[PATH_MAX], folder[PATH_MAX], hash[ABX__HASH_HEX_SIZE];
  const char *slash = strrchr(path, '/');
  ABX__TRY(abx__path(parent, error, "%.*s", slash ? (int)(slash - path) : 0, path));
  ABX__TRY(resolve(parent, folder, NULL, error));
  json_t *links = json_array();
  int rc = links ? resolve(path, real, links, error) : abx__fail_memory(error);
  if (rc == 0) rc = read_regular(real, ABX__SHOWN(path), content, error);
  if (rc < 0) {
    json_decref(links);
    return rc;
  }
  abx__hash_hex(content->data, content->len, hash);
  *facts = json_pack("{sososssoso}", "named", abx__json_text(path), "path", abx__json_text(real),
                     "sha256", hash, "folder", abx__json_text(folder), "links", links);
  return *facts ? 0 : abx__fail_memory(error);
}

static bool is_within(const json_t *path, const json_t *folders) {
  for (size_t i = 0; i < json_array_size(folders); i++)
    if (abx__path_within(json_string_value(path), json_string_value(json_array_get(folders, i))))
      return true;
  return false;
}

/* Whether a link on the way lies in `folders` and is not one of `known`. */
static bool has_other_link(const json_t *facts, const json_t *folders, const json_t *known) {
  json_t *links = json_object_get(facts, "links");
  for (size_t i = 0; i < json_array_size(links); i++)
    if (is_within(json_array_get(links, i), folders) &&
        !abx__json_contains(known, json_array_get(links, i)))
      return true;
  return false;
}

bool abx__policy_file_within(const json_t *facts, const json_t *folders) {
  return is_within(json_object_get(facts, "path"), folders) || has_other_link(facts, folders, NULL);
}

/* A record that cannot be read trusts nothing. */
static json_t *load_trust(const char *file) {
  json_t *record = NULL;
  return abx__json_load(file, RECORD_VERSION, &record, &(abx__error){0}) == 0 ? record : NULL;
}

static bool same_content(const json_t *record, const json_t *facts) {
  return json_equal(json_object_get(record, "path"), json_object_get(facts, "path")) &&
         json_equal(json_object_get(record, "sha256"), json_object_get(facts, "sha256"));
}

/* NULL if the record in `file` trusts it. */
static const char *find_problem(const char *file, const json_t *facts, const json_t *folders) {
  json_t *record = load_trust(file);
  const char *problem = NULL;
  if (!record)
    problem = "is not trusted yet";
  else if (!same_content(record, facts))
    problem = "has changed since it was trusted";
  else if (has_other_link(facts, folders, json_object_get(record, "links")))
    problem = "is reached through a link that is not trusted";
  json_decref(record);
  return problem;
}

int abx__trust_verify(const abx__folders *state, const json_t *facts, const json_t *folders,
                      abx__error *error) {
  char file[PATH_MAX];
  const char *path = abx__json_string(facts, "path"), *named = abx__json_string(facts, "named");
  ABX__TRY(record_path(state, POLICY_TRUST, path, file, error));
  const char *problem = find_problem(file, facts, folders);
  if (problem && abx__json_bool(facts, "image")) {
    ABX__TRY(record_path(state, IMAGE_TRUST, path, file, error));
    if ((problem = find_problem(file, facts, folders)))
      return abx__fail(error, ABX_EUNTRUSTED,
                       "the image is made from %s, which %s. Read it, then run `agentbox trust %s`",
                       ABX__SHOWN(named), problem, ABX__SHOWN(named));
  }
  if (!problem) return 0;
  const char *quote = strchr(named, ' ') ? "'" : "";
  return abx__fail(error, ABX_EUNTRUSTED,
                   "the policy %s is inside the workspace and %s. Read it, then run `agentbox "
                   "trust %s%s%s`",
                   ABX__SHOWN(named), problem, quote, ABX__SHOWN(named), quote);
}

static int save_trust(const abx__folders *state, json_t *facts, json_t **result,
                      abx__error *error) {
  char file[PATH_MAX];
  json_t *path = json_object_get(facts, "path"), *links = json_object_get(facts, "links"), *link;
  ABX__TRY(record_path(state, kind_of(facts), json_string_value(path), file, error));
  ABX__TRY(make_record_folder(state, kind_of(facts), error));
  json_t *old = load_trust(file);
  bool same = same_content(old, facts);
  size_t i;
  json_array_foreach(same ? json_object_get(old, "links") : NULL, i, link) {
    if (!abx__json_contains(links, link)) json_array_append(links, link);
  }
  json_decref(old);
  json_object_del(facts, "image");
  json_object_del(facts, "named");
  json_object_del(facts, "folder");
  ABX__TRY(abx__json_save(file, facts, RECORD_VERSION, true, error));
  *result = json_pack("{sOsOsbsb}", "path", path, "sha256", json_object_get(facts, "sha256"),
                      "trusted", true, "changed", !same);
  return *result ? 0 : abx__fail_memory(error);
}

/* The text is kept with the record, so that a later change can be shown. */
static int read_with_source(const char *path, bool image, json_t **facts, abx__error *error) {
  abx__buf content = {0};
  abx__layer text = {.origin = "policy"};
  int rc = abx__policy_file_read(path, &content, facts, error);
  if (rc == 0 && json_object_set_new(*facts, "image", json_boolean(image)) < 0)
    rc = abx__fail_memory(error);
  bool keeps = rc == 0 && content.len <= MAX_KEPT_SOURCE;
  /* Decoding drops a first line that starts with #, which in a Dockerfile may be a directive. */
  if (keeps && image && content.len && content.data[0] == '#')
    json_object_set_new(*facts, "source", abx__json_bytes(content.data, content.len));
  else if (keeps && abx__layer_decode(&text, content.data, content.len, &(abx__error){0}) == 0)
    json_object_set_new(*facts, "source", abx__json_bytes(text.source.data, text.source.len));
  abx__buf_free(&text.source);
  abx__buf_free(&content);
  return rc;
}

int abx__trust_compare(const abx__folders *state, const char *path, bool image, json_t **result,
                       abx__error *error) {
  char file[PATH_MAX];
  json_t *facts = NULL;
  ABX__TRY(read_with_source(path, image, &facts, error));
  int rc = record_path(state, kind_of(facts), abx__json_string(facts, "path"), file, error);
  json_t *old = rc == 0 ? load_trust(file) : NULL;
  if (rc == 0 &&
      !(*result = json_pack("{sO sO sb sO* sO*}", "path", json_object_get(facts, "path"), "sha256",
                            json_object_get(facts, "sha256"), "trusted", same_content(old, facts),
                            "source", json_object_get(facts, "source"), "previous",
                            json_object_get(old, "source"))))
    rc = abx__fail_memory(error);
  json_decref(old);
  json_decref(facts);
  return rc;
}

int abx__trust_record(const abx__folders *state, const char *path, bool image,
                      const char *expected_sha256, json_t **result, abx__error *error) {
  json_t *facts = NULL;
  int rc = read_with_source(path, image, &facts, error);
  if (rc == 0 && expected_sha256 && strcmp(expected_sha256, abx__json_string(facts, "sha256")) != 0)
    rc = abx__fail(error, ABX_ESTALE, "%s changed after it was shown; look at it again",
                   ABX__SHOWN(path));
  if (rc == 0) rc = save_trust(state, facts, result, error);
  json_decref(facts);
  return rc;
}

int abx__trust_revoke(const abx__folders *state, const char *path, json_t **result,
                      abx__error *error) {
  char real[PATH_MAX], file[PATH_MAX];
  ABX__TRY(resolve(path, real, NULL, error));
  static const char *const kinds[] = {POLICY_TRUST, IMAGE_TRUST};
  bool removed = false;
  for (size_t i = 0; i < ABX__COUNT(kinds); i++) {
    ABX__TRY(record_path(state, kinds[i], real, file, error));
    if (unlink(file) == 0)
      removed = true;
    else if (errno != ENOENT)
      return abx__fail_errno(error, "cannot remove %s", file);
  }
  *result =
      json_pack("{sosbsb}", "path", abx__json_text(real), "trusted", false, "changed", removed);
  return *result ? 0 : abx__fail_memory(error);
}

static bool has_rule_lists(const json_t *record) {
  return json_is_array(json_object_get(record, "allow")) &&
         json_is_array(json_object_get(record, "deny"));
}

int abx__saved_rules_load(const abx__folders *state, const char *project, json_t **out,
                          abx__error *error) {
  char real[PATH_MAX], file[PATH_MAX];
  ABX__TRY(resolve(project, real, NULL, error));
  ABX__TRY(record_path(state, "rules", real, file, error));
  json_t *record = NULL;
  int rc = abx__json_load(file, RECORD_VERSION, &record, error);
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

static void drop_rule(json_t *list, const char *rule) {
  size_t len = strlen(rule);
  for (size_t i = json_array_size(list); i-- > 0;) {
    const json_t *entry = json_array_get(list, i);
    const char *text =
        json_string_value(json_is_object(entry) ? json_object_get(entry, "1") : entry);
    if (text && strcspn(text, "=") == len && memcmp(text, rule, len) == 0)
      json_array_remove(list, i);
  }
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

static int save_rule(json_t *saved, bool of_setup, bool allows, const json_t *rule,
                     abx__error *error) {
  char file[PATH_MAX];
  ABX__TRY(abx__path(file, error, "%s", abx__json_string(saved, "path")));
  json_object_del(saved, "path");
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
  return rc < 0 ? abx__fail_memory(error)
                : abx__json_save(file, saved, RECORD_VERSION, true, error);
}

int abx__saved_rules_add(const abx__folders *state, const char *project, bool of_setup, bool allows,
                         const json_t *rule, abx__error *error) {
  char lock_path[PATH_MAX];
  ABX__TRY(make_record_folder(state, "rules", error));
  ABX__TRY(abx__path(lock_path, error, "%s/rules/lock", state->config));
  int lock = abx__lock(lock_path, true, error);
  if (lock < 0) return lock;
  json_t *saved = NULL;
  int rc = abx__saved_rules_load(state, project, &saved, error);
  if (rc == 0) rc = save_rule(saved, of_setup, allows, rule, error);
  json_decref(saved);
  abx__close(&lock);
  return rc;
}
