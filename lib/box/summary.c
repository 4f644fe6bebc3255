/* Reads a box's size, published ports, waiting questions and count of changes from its folder. */
#include "box/summary.h"

#include <unistd.h>

#include "box/control/question_locks.h"
#include "core/usage.h"
#include "workspace/sets/store.h"

#define PORTS_FILE "%s/ports.json"

enum { FORMAT_VERSION = 1 };

void abx__summary_save_ports(const char *folder, json_t *ports) {
  char path[PATH_MAX];
  json_t *record = json_pack("{so}", "ports", ports);
  if (abx__path(path, NULL, PORTS_FILE, folder) == 0) {
    unlink(path);
    if (record && json_array_size(ports)) abx__json_save(path, record, FORMAT_VERSION, false, NULL);
  }
  json_decref(record);
}

static json_t *published_ports(const char *folder) {
  char path[PATH_MAX];
  json_t *record = NULL;
  if (abx__path(path, NULL, PORTS_FILE, folder) == 0)
    abx__json_load(path, FORMAT_VERSION, &record, &(abx__error){0});
  json_t *ports = json_incref(json_object_get(record, "ports"));
  json_decref(record);
  return ports ? ports : json_array();
}

/* An export since the set was frozen has moved the baseline to the guest's version. */
static json_int_t count_unexported(const abx__store *store, const abx__changeset *set) {
  json_int_t count = 0;
  for (const abx__change *change = set->changes; change < set->changes + set->count; change++) {
    const abx__file_entry *moved = abx__table_find(&store->moved, change->path);
    count += !moved || abx__content_same(&moved->content, &change->after, &(abx__error){0}) != 1;
  }
  return count;
}

static void add_changes(const char *folder, json_t *info) {
  char path[PATH_MAX];
  abx__store store;
  if (abx__path(path, NULL, "%s/workspace", folder) < 0 || access(path, F_OK) != 0) return;
  json_object_set_new(info, "changes_current", json_boolean(abx__store_is_current(path)));
  abx__changeset *set =
      abx__store_open(&store, path, &(abx__error){0}) == 0 ? abx__changeset_latest(&store) : NULL;
  if (set) json_object_set_new(info, "changes", json_integer(count_unexported(&store, set)));
  abx__changeset_free(set);
  abx__store_close(&store);
}

void abx__summary_add(const char *folder, json_t *info) {
  bool runs = strcmp(abx__json_string_or_empty(info, "state"), "running") == 0;
  json_object_set_new(info, "size", json_integer((json_int_t)abx__space_of(folder)));
  json_object_set_new(info, "ports", runs ? published_ports(folder) : json_array());
  json_object_set_new(info, "questions", json_integer((json_int_t)abx__questions_waiting(folder)));
  add_changes(folder, info);
}
