/* Stores the user's approvals for each project. A project's record is {folder, questions: {ID:
 * {question, subjects: [HASH], approved?}}}. */
#include "policy/user/approvals.h"

#include <poll.h>

#include "core/hash.h"
#include "core/text.h"
#include "policy/user/user_record.h"

#define KIND "approvals"

enum { ID_LENGTH = 12, POLL_MS = 50 };

typedef struct record {
  char path[PATH_MAX];
  json_t *map, *questions;
  int lock;
} record;

static void close_record(record *self) {
  json_decref(self->map);
  abx__close(&self->lock);
}

static int lock_records(const abx__folders *state, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__user_record_folder(state, KIND, error));
  ABX__TRY(abx__path(path, error, "%s/" KIND "/lock", state->config));
  return abx__lock(path, true, error);
}

/* Close it even after a failure. */
static int open_record(record *self, const abx__folders *state, const char *project, bool to_change,
                       abx__error *error) {
  *self = (record){.lock = -1};
  ABX__TRY(abx__user_record_path(state, KIND, project, self->path, error));
  if (to_change) {
    int lock = lock_records(state, error);
    if (lock < 0) return lock;
    self->lock = lock;
  }
  int rc = abx__json_load(self->path, ABX__USER_RECORD_VERSION, &self->map, error);
  if (rc < 0 && rc != ABX_ENOENT) return rc;
  if (rc < 0 &&
      !(self->map = json_pack("{so s{}}", "folder", abx__json_text(project), "questions")))
    return abx__fail_memory(error);
  self->questions = json_object_get(self->map, "questions");
  if (json_is_object(self->questions)) return 0;
  return abx__fail(error, ABX_EPROTO, "the answers in %s are damaged; remove that file",
                   ABX__SHOWN(self->path));
}

static int save_record(record *self, abx__error *error) {
  return abx__json_save(self->path, self->map, ABX__USER_RECORD_VERSION, true, error);
}

/* Maps the hash of each subject that has an answer to that answer. A no outweighs a yes. */
static json_t *answers_in(const record *self) {
  json_t *answers = json_object(), *question, *hash;
  const char *id;
  size_t i;
  json_object_foreach(self->questions, id, question) {
    json_t *answer = json_object_get(question, "approved");
    json_array_foreach(answer ? json_object_get(question, "subjects") : NULL, i, hash) {
      const char *key = json_string_value(hash);
      if (key && !json_is_false(json_object_get(answers, key)))
        json_object_set(answers, key, answer);
    }
  }
  return answers;
}

/* Fills `approved` with subjects, and `open` with the hashes of those that have no answer. */
static int sort_subjects(const abx__asker *asker, const json_t *subjects, json_t *approved,
                         json_t *open, abx__error *error) {
  record saved;
  json_array_clear(approved);
  json_array_clear(open);
  int rc = open_record(&saved, asker->state, asker->project, false, error);
  json_t *answers = rc == 0 ? answers_in(&saved) : NULL;
  for (size_t i = 0; rc == 0 && i < json_array_size(subjects); i++) {
    char hash[ABX__HASH_HEX_SIZE];
    json_t *subject = json_array_get(subjects, i);
    abx__hash_hex(json_string_value(subject), json_string_length(subject), hash);
    const json_t *answer = json_object_get(answers, hash);
    if ((!answer && json_array_append_new(open, json_string(hash)) < 0) ||
        (json_is_true(answer) && json_array_append(approved, subject) < 0))
      rc = abx__fail_memory(error);
  }
  json_decref(answers);
  close_record(&saved);
  return rc;
}

/* It takes the place of an open question in the same words, whose subjects have since changed. */
static int store_question(const abx__asker *asker, const char *id, const char *question,
                          json_t *hashes, abx__error *error) {
  record saved;
  int rc = open_record(&saved, asker->state, asker->project, true, error);
  if (rc == 0 && !json_object_get(saved.questions, id)) {
    const char *old_id;
    json_t *old;
    void *next;
    json_object_foreach_safe(saved.questions, next, old_id, old) {
      if (!json_object_get(old, "approved") &&
          strcmp(abx__json_string_or_empty(old, "question"), question) == 0)
        json_object_del(saved.questions, old_id);
    }
    json_t *entry = json_pack("{so sO}", "question", abx__json_text(question), "subjects", hashes);
    rc = json_object_set_new(saved.questions, id, entry) < 0 ? abx__fail_memory(error)
                                                             : save_record(&saved, error);
  }
  close_record(&saved);
  return rc;
}

static void make_id(const json_t *hashes, char id[ABX__HASH_HEX_SIZE]) {
  uint8_t digest[ABX__HASH_SIZE];
  abx__hash hash;
  abx__hash_start(&hash);
  for (size_t i = 0; i < json_array_size(hashes); i++)
    abx__hash_add(&hash, json_string_value(json_array_get(hashes, i)), ABX__HASH_HEX_SIZE);
  abx__hash_finish(&hash, digest);
  abx__hex(id, digest, ID_LENGTH / 2);
}

/* A start that waits, and each round of a sync, come here again and again, so it tells only once.
 */
static int announce(abx__asker *asker, abx__job *job, const char *question, json_t *hashes,
                    abx__error *error) {
  char id[ABX__HASH_HEX_SIZE];
  make_id(hashes, id);
  if (json_object_get(asker->told, id)) return 0;
  ABX__TRY(store_question(asker, id, question, hashes, error));
  if (!asker->told) asker->told = json_object();
  if (json_object_set(asker->told, id, json_true()) < 0) return abx__fail_memory(error);
  abx__job_post_notice(
      job, json_pack("{ss so s{ss so so sb}}", "topic", "approval", "text",
                     json_sprintf("%s Taken as no   for yes: agentbox approve %s", question, id),
                     "approval", "id", id, "folder", abx__json_text(asker->project), "question",
                     abx__json_text(question), "waits", asker->waits));
  return 0;
}

/* The answer comes through the record, since any process of the user's may give it. */
static int ask(abx__asker *asker, abx__job *job, const json_t *subjects, const char *question,
               json_t *approved, json_t *open, abx__error *error) {
  for (;; poll(NULL, 0, POLL_MS)) {
    ABX__TRY(sort_subjects(asker, subjects, approved, open, error));
    if (!json_array_size(open)) return 0;
    ABX__TRY(announce(asker, job, question, open, error));
    if (!asker->waits) return 0;
    if (abx__job_cancelled(job)) return abx__fail(error, ABX_ECANCELED, "cancelled");
  }
}

int abx__approve_each(abx__asker *asker, abx__job *job, const json_t *subjects,
                      const char *question, json_t **approved, abx__error *error) {
  json_t *yes = json_array(), *open = json_array();
  int rc = yes && open && subjects ? 0 : abx__fail_memory(error);
  if (rc == 0 && asker && json_array_size(subjects))
    rc = ask(asker, job, subjects, question, yes, open, error);
  if (rc == 0) rc = json_array_size(yes) == json_array_size(subjects);
  if (approved) *approved = rc < 0 ? NULL : json_incref(yes);
  json_decref(yes);
  json_decref(open);
  return rc;
}

int abx__approve(abx__asker *asker, abx__job *job, const char *subject, const char *question,
                 abx__error *error) {
  json_t *subjects = json_pack("[o]", abx__json_text(subject));
  int rc = abx__approve_each(asker, job, subjects, question, NULL, error);
  json_decref(subjects);
  return rc;
}

void abx__asker_free(abx__asker *asker) {
  json_decref(asker->told);
  asker->told = NULL;
}

static int add_answers(record *self, json_t *questions, abx__error *error) {
  const char *id;
  json_t *question;
  json_object_foreach(questions, id, question) {
    if (!json_object_get(json_object_get(self->questions, id), "approved") &&
        json_object_set(self->questions, id, question) < 0)
      return abx__fail_memory(error);
  }
  return save_record(self, error);
}

int abx__approvals_follow(const abx__folders *state, const char *from, const char *to,
                          abx__error *error) {
  record old, saved = {.lock = -1};
  int rc = open_record(&old, state, from, false, error);
  if (rc == 0 && json_object_size(old.questions) &&
      (rc = open_record(&saved, state, to, true, error)) == 0)
    rc = add_answers(&saved, old.questions, error);
  close_record(&saved);
  close_record(&old);
  return rc;
}

static int answer(record *saved, const char *id, json_t *approved, abx__error *error) {
  json_t *question = json_object_get(saved->questions, id);
  if (!json_is_object(question))
    return abx__fail(error, ABX_ENOENT,
                     "the project %s has no question '%s'; 'agentbox approve' lists them",
                     ABX__SHOWN(abx__json_string_or_empty(saved->map, "folder")), ABX__SHOWN(id));
  return json_object_set(question, "approved", approved) < 0 ? abx__fail_memory(error)
                                                             : save_record(saved, error);
}

static int list_questions(const record *saved, json_t **result, abx__error *error) {
  const char *id;
  json_t *question, *list = json_array();
  json_object_foreach(saved->questions, id, question) {
    json_t *entry = json_pack("{ss so sO*}", "id", id, "question",
                              abx__json_text(abx__json_string_or_empty(question, "question")),
                              "approved", json_object_get(question, "approved"));
    if (json_array_append_new(list, entry) == 0) continue;
    json_decref(list);
    return abx__fail_memory(error);
  }
  *result = list;
  return list ? 0 : abx__fail_memory(error);
}

int abx__approvals_run(const abx__folders *state, const json_t *options, json_t **result,
                       abx__error *error) {
  char project[PATH_MAX];
  const char *id = abx__json_string(options, "id"), *folder = abx__json_string(options, "folder");
  json_t *approved = json_object_get(options, "approved");
  if (!id != !json_is_boolean(approved))
    return abx__fail(error, ABX_EINVAL, "an answer needs both 'id' and 'approved'");
  if (*folder != '/') return abx__fail(error, ABX_EINVAL, "'folder' must be an absolute path");
  ABX__TRY(abx__resolve_links(folder, project, NULL, error));
  record saved;
  int rc = open_record(&saved, state, project, id != NULL, error);
  if (rc == 0 && id) rc = answer(&saved, id, approved, error);
  if (rc == 0) rc = list_questions(&saved, result, error);
  close_record(&saved);
  return rc;
}
