/* Records which exports a snapshot or a fork has inherited. */
#include "workspace/apply/inherited.h"

#include <stdio.h>
#include <unistd.h>

enum { FORMAT_VERSION = 1 };

bool abx__record_is_inherited(const abx__journal *journal, const char *name) {
  char path[PATH_MAX];
  return abx__path(path, NULL, "%s/%s/inherited", journal->folder, name) == 0 &&
         access(path, F_OK) == 0;
}

int abx__record_mark_inherited(const abx__journal *journal, const char *name, abx__error *error) {
  char path[PATH_MAX];
  if (abx__record_is_inherited(journal, name)) return 0;
  ABX__TRY(abx__path(path, error, "%s/%s/inherited", journal->folder, name));
  return abx__write_file(path, "", 0, true, error);
}

/* A map from the name of each record to the id of the box that exported it. */
static int load(const char *store, json_t **out, abx__error *error) {
  char path[PATH_MAX];
  *out = NULL;
  ABX__TRY(abx__path(path, error, "%s/inherited.json", store));
  if (access(path, F_OK) != 0) return (*out = json_object()) ? 0 : abx__fail_memory(error);
  ABX__TRY(abx__json_load(path, FORMAT_VERSION, out, error));
  json_object_del(*out, "version");
  return 0;
}

static int save(const char *store, json_t *exports, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/inherited.json", store));
  return abx__json_save(path, exports, FORMAT_VERSION, true, error);
}

/* A record that cannot be read cannot be undone either. */
static int note_if_own(const abx__journal *journal, const char *name, const char *box_id,
                       json_t *exports, abx__error *error) {
  abx__record record;
  bool is_own = abx__journal_load(journal, name, &record, &(abx__error){0}) == 0 &&
                strcmp(abx__json_string_or_empty(record.facts, "box_id"), box_id) == 0;
  abx__record_free(&record);
  if (!is_own) return 0;
  ABX__TRY(abx__record_mark_inherited(journal, name, error));
  return json_object_set_new(exports, name, json_string(box_id)) ? abx__fail_memory(error) : 0;
}

int abx__inherited_note(const abx__journal *journal, const char *box_id, const char *copy,
                        abx__error *error) {
  json_t *exports;
  ABX__TRY(load(copy, &exports, error));
  json_t *names = abx__journal_names(journal, error);
  int rc = names ? 0 : error->code;
  for (size_t i = 0; rc == 0 && i < json_array_size(names); i++) {
    const char *name = json_string_value(json_array_get(names, i));
    if (!abx__record_is_undone(name)) rc = note_if_own(journal, name, box_id, exports, error);
  }
  if (rc == 0 && json_object_size(exports)) rc = save(copy, exports, error);
  json_decref(names);
  json_decref(exports);
  return rc;
}

int abx__inherited_take_undone(const abx__journal *journal, const char *store,
                               int (*take)(void *user, const abx__record *record,
                                           abx__error *error),
                               void *user, abx__error *error) {
  json_t *exports;
  ABX__TRY(load(store, &exports, error));
  json_t *names = json_object_size(exports) ? abx__journal_names(journal, error) : json_null();
  int rc = names ? 0 : error->code;
  for (size_t i = 0; rc == 0 && i < json_array_size(names); i++) {
    const char *name = json_string_value(json_array_get(names, i));
    if (!abx__record_is_undone(name) || !abx__record_is_inherited(journal, name)) continue;
    abx__record record;
    rc = abx__journal_load(journal, name, &record, error);
    const char *undone = abx__json_string_or_empty(record.facts, "undoes");
    if (rc == 0 &&
        json_equal(json_object_get(exports, undone), json_object_get(record.facts, "box_id"))) {
      json_object_del(exports, undone);
      rc = take(user, &record, error);
      if (rc == 0) rc = save(store, exports, error);
    }
    abx__record_free(&record);
  }
  json_decref(names);
  json_decref(exports);
  return rc;
}
