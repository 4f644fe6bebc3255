/* Records and reports the files that a box holds outside its change set. */
#include "workspace/sets/leftovers.h"

#include <time.h>

#include "workspace/path/paths.h"
#include "workspace/sets/store.h"

enum { FORMAT_VERSION = 1, NO_DISK = 0xff };

int abx__leftovers_take(json_t *const lists[ABX__LEFTOVER_KINDS], abx__cur body,
                        abx__error *error) {
  uint8_t kind = abx__cur_u8(&body);
  const char *path = abx__cur_string(&body);
  if (!abx__cur_done(&body) || kind >= ABX__LEFTOVER_KINDS || !lists[kind] || !*path ||
      strlen(path) > PATH_MAX || json_array_size(lists[kind]) == ABX__MAX_LEFTOVERS)
    return abx__transfer_nonsense(error);
  return json_array_append_new(lists[kind], abx__json_text(path)) ? abx__fail_memory(error) : 0;
}

bool abx__leftovers_cover(const json_t *list, const char *path) {
  for (size_t i = 0; i < json_array_size(list); i++) {
    const char *left = json_string_value(json_array_get(list, i));
    size_t len = left ? strlen(left) : 0;
    if (len && left[len - 1] == '/') len--;
    if (len && strncmp(path, left, len) == 0 && (!path[len] || path[len] == '/')) return true;
  }
  return json_array_size(list) >= ABX__MAX_LEFTOVERS;
}

/* An empty map if there is none yet. */
static json_t *load(const char *store) {
  char path[PATH_MAX];
  json_t *map = NULL;
  if (abx__path(path, NULL, "%s/leftovers.json", store) == 0)
    abx__json_load(path, FORMAT_VERSION, &map, &(abx__error){0});
  return map ? map : json_object();
}

/* Takes `value`. */
static int save(const char *store, const char *key, json_t *value, abx__error *error) {
  char path[PATH_MAX];
  json_t *map = load(store);
  bool same = json_object_get(map, key) ? json_equal(json_object_get(map, key), value)
                                        : json_is_array(value) && !json_array_size(value);
  int rc = json_object_set_new(map, key, value)
               ? abx__fail_memory(error)
               : abx__path(path, error, "%s/leftovers.json", store);
  if (rc == 0 && !same) rc = abx__json_save(path, map, FORMAT_VERSION, false, error);
  json_decref(map);
  return rc;
}

static int receive(abx__transfer *guest, json_t *found, abx__error *error) {
  json_t *const lists[ABX__LEFTOVER_KINDS] = {[ABX__LEFTOVER_OUTSIDE] = found};
  for (;;) {
    abx__cur body;
    int kind = abx__transfer_receive(guest, &body, error);
    if (kind <= ABX__FILES_END) return kind;
    if (kind != ABX__FILES_LEFTOVER) return abx__transfer_nonsense(error);
    ABX__TRY(abx__leftovers_take(lists, body, error));
  }
}

int abx__leftovers_find_outside(const char *store, abx__transfer *guest, int layer,
                                const abx__settings *settings, abx__error *error) {
  json_t *found = json_array();
  if (!found) return abx__fail_memory(error);
  abx__buf *record = abx__transfer_begin(guest, ABX__FILES_OUTSIDE);
  abx__buf_u8(record, layer < 0 ? NO_DISK : (uint8_t)layer);
  for (size_t i = 0; i < settings->files.count && record->len < ABX__FILES_PIECE; i++)
    abx__buf_string(record, settings->files.items[i].at);
  abx__transfer_end(guest);
  int rc = receive(guest, found, error);
  if (rc == 0) rc = save(store, "outside", json_incref(found), error);
  json_decref(found);
  return rc;
}

static int add_all_but_caches(json_t *all, const json_t *list) {
  int failed = 0;
  for (size_t i = 0; i < json_array_size(list); i++) {
    json_t *path = json_array_get(list, i);
    if (json_is_string(path) && !abx__is_tool_cache(json_string_value(path)))
      failed |= json_array_append(all, path);
  }
  return failed;
}

json_t *abx__leftovers_load(const char *store) {
  char id[ABX__SET_ID_SIZE];
  abx__changeset *set = NULL;
  abx__changeset_read_mark(store, "latest", id);
  abx__changeset_load(store, id, &set, &(abx__error){0});
  json_t *map = load(store), *all = json_array();
  json_t *lists[] = {json_object_get(map, "outside"), set ? set->hidden : NULL,
                     set ? set->ignored : NULL};
  for (size_t i = 0; all && i < ABX__COUNT(lists); i++) {
    if (add_all_but_caches(all, lists[i]) == 0) continue;
    json_decref(all);
    all = NULL;
  }
  json_decref(map);
  abx__changeset_free(set);
  return all;
}

uint64_t abx__leftovers_since(const char *store) {
  json_t *map = load(store);
  uint64_t since = (uint64_t)abx__json_int(map, "since", 0);
  json_decref(map);
  return since;
}

int abx__leftovers_start_now(const char *store, abx__error *error) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return save(store, "since", json_integer((json_int_t)now.tv_sec * 1000000000 + now.tv_nsec),
              error);
}
