/* Records and checks which policy files the user has trusted. */
#include "policy/user/trust.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/hash.h"
#include "core/text.h"
#include "core/tree.h"
#include "policy/load/layer.h"
#include "policy/owner.h"
#include "policy/user/user_record.h"
#include "policy/verdict.h"

#define POLICY_TRUST "trust"
#define IMAGE_TRUST "trust/images"

enum { MAX_KEPT_SOURCE = 256 << 10 };

/* An image's files are trusted apart, since nobody was shown what they would grant as a policy. */
static const char *kind_of(const json_t *facts) {
  return abx__json_bool(facts, "image") ? IMAGE_TRUST : POLICY_TRUST;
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
  ABX__TRY(abx__resolve_links(parent, folder, NULL, error));
  json_t *links = json_array();
  int rc = links ? abx__resolve_links(path, real, links, error) : abx__fail_memory(error);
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
  return abx__json_load(file, ABX__USER_RECORD_VERSION, &record, &(abx__error){0}) == 0 ? record
                                                                                        : NULL;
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
  ABX__TRY(abx__user_record_path(state, POLICY_TRUST, path, file, error));
  const char *problem = find_problem(file, facts, folders);
  if (problem && abx__json_bool(facts, "image")) {
    ABX__TRY(abx__user_record_path(state, IMAGE_TRUST, path, file, error));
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
  ABX__TRY(abx__user_record_path(state, kind_of(facts), json_string_value(path), file, error));
  ABX__TRY(abx__user_record_folder(state, kind_of(facts), error));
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
  ABX__TRY(abx__json_save(file, facts, ABX__USER_RECORD_VERSION, true, error));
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
  int rc =
      abx__user_record_path(state, kind_of(facts), abx__json_string(facts, "path"), file, error);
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
  ABX__TRY(abx__resolve_links(path, real, NULL, error));
  static const char *const kinds[] = {POLICY_TRUST, IMAGE_TRUST};
  bool removed = false;
  for (size_t i = 0; i < ABX__COUNT(kinds); i++) {
    ABX__TRY(abx__user_record_path(state, kinds[i], real, file, error));
    if (unlink(file) == 0)
      removed = true;
    else if (errno != ENOENT)
      return abx__fail_errno(error, "cannot remove %s", file);
  }
  *result =
      json_pack("{sosbsb}", "path", abx__json_text(real), "trusted", false, "changed", removed);
  return *result ? 0 : abx__fail_memory(error);
}

typedef struct moved_folder {
  const abx__folders *state;
  const char *from, *to;
} moved_folder;

static int move_record(const moved_folder *move, const char *kind, json_t *record,
                       abx__error *error) {
  char file[PATH_MAX];
  if (!abx__move_paths(json_object_get(record, "path"), move->from, move->to) ||
      !abx__move_paths(json_object_get(record, "links"), move->from, move->to))
    return abx__fail_memory(error);
  ABX__TRY(abx__user_record_path(move->state, kind, abx__json_string(record, "path"), file, error));
  if (access(file, F_OK) == 0) return 0;
  return abx__json_save(file, record, ABX__USER_RECORD_VERSION, true, error);
}

/* The old record goes, so that the folder's next box cannot bring back what was revoked since. */
static int follow_record(void *user, const char *name, bool is_folder, abx__error *error) {
  const moved_folder *move = user;
  char file[PATH_MAX];
  ABX__TRY(abx__path(file, error, "%s/" POLICY_TRUST "/%s", move->state->config, name));
  json_t *record = is_folder || !abx__ends_with(name, ".json") ? NULL : load_trust(file);
  const char *path = abx__json_string(record, "path");
  int rc = 0;
  if (path && abx__path_within(path, move->from) && access(path, F_OK) != 0 &&
      (rc = move_record(move, strchr(name, '/') ? IMAGE_TRUST : POLICY_TRUST, record, error)) == 0)
    unlink(file);
  json_decref(record);
  return rc;
}

int abx__trust_follow(const abx__folders *state, const char *from, const char *to,
                      abx__error *error) {
  char folder[PATH_MAX];
  ABX__TRY(abx__path(folder, error, "%s/" POLICY_TRUST, state->config));
  if (access(folder, F_OK) != 0) return 0;
  return abx__tree_walk(folder, follow_record, &(moved_folder){state, from, to}, error);
}
