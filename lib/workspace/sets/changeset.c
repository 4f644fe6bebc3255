/* Loads, marks and publishes stored change sets. freeze.c writes them. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/text.h"
#include "workspace/path/paths.h"
#include "workspace/sets/pack.h"
#include "workspace/sets/pack_space.h"
#include "workspace/sets/store.h"

void abx__set_tables_free(abx__set_tables *tables) {
  abx__table_free(&tables->seen);
  abx__table_free(&tables->before);
  abx__table_free(&tables->after);
  json_decref(tables->facts);
  tables->facts = NULL;
}

void abx__changeset_free(abx__changeset *set) {
  if (!set) return;
  abx__set_tables_free(&set->storage->tables);
  abx__buf_free(&set->storage->bytes);
  abx__close(&set->storage->fd);
  if (set->storage->owns_pack) abx__close(&set->storage->pack);
  free(set->changes);
  free(set);
}

bool abx__is_set_id(const char *id) {
  return strlen(id) == ABX__SET_ID_SIZE - 1 && !id[strspn(id, "0123456789abcdef")];
}

/* What workspace/sets/changeset.h promises of each change. */
static bool are_sound(const abx__table *before, const abx__table *after) {
  for (size_t i = 0; i < after->count; i++) {
    const abx__file_entry *entry = &after->entries[i];
    uint32_t old = before->entries[i].content.mode, new = entry->content.mode;
    if (!abx__is_plain_path(entry->path) || abx__has_git_part(entry->path) ||
        (i && strcmp(entry[-1].path, entry->path) >= 0) || old != abx__mode_of(old) ||
        new != abx__mode_of(new))
      return false;
  }
  return true;
}

static int read_tables(struct abx__set_storage *storage, const char *path, abx__error *error) {
  uint8_t ends[2][8] = {{0}};
  off_t size = lseek(storage->fd, 0, SEEK_END) - 8;
  bool read = pread(storage->fd, ends[0], 8, 0) == 8 && pread(storage->fd, ends[1], 8, size) == 8;
  abx__cur cur = abx__cur_of(ends, read ? sizeof ends : 0);
  ABX__TRY(abx__store_check_magic(&cur, path, error));
  uint64_t start = abx__cur_u64(&cur);
  start = ABX__MIN(start, (uint64_t)size);
  abx__content tail = abx__content_of_fd(0, storage->fd, start, (uint64_t)size - start);
  ABX__TRY(abx__content_load(&tail, &storage->bytes, error));

  abx__set_tables *tables = &storage->tables;
  cur = abx__cur_of(storage->bytes.data, storage->bytes.len);
  ABX__TRY(abx__table_decode(&tables->seen, &cur, storage->pack, storage->fd, error));
  ABX__TRY(abx__table_decode(&tables->before, &cur, storage->pack, storage->fd, error));
  ABX__TRY(abx__table_decode(&tables->after, &cur, storage->pack, storage->fd, error));
  abx__error why = {0};
  tables->facts = abx__json_parse(cur.at, cur.left, &why);
  if (why.code == ABX_ENOMEM) return abx__fail_memory(error);
  if (!tables->facts || tables->before.count != tables->after.count ||
      !are_sound(&tables->before, &tables->after))
    return abx__fail(error, ABX_EPROTO, "%s is damaged", ABX__SHOWN(path));
  return 0;
}

static int fill(abx__changeset *set, const char *store, const char *id, abx__error *error) {
  char path[PATH_MAX];
  struct abx__set_storage *storage = set->storage;
  ABX__TRY(abx__path(path, error, "%s/pack", store));
  if (storage->owns_pack && (storage->pack = open(path, O_RDONLY | O_CLOEXEC)) < 0)
    return abx__fail_errno(error, "cannot open %s", ABX__SHOWN(path));
  if (storage->owns_pack) ABX__TRY(abx__pack_hold(storage->pack, error));
  ABX__TRY(abx__path(path, error, "%s/sets/%s", store, abx__is_set_id(id) ? id : "none"));
  if ((storage->fd = open(path, O_RDONLY | O_CLOEXEC)) < 0)
    return errno == ENOENT
               ? abx__fail(error, ABX_ENOENT,
                           "the box has no change set %s; only the newest are kept", ABX__SHOWN(id))
               : abx__fail_errno(error, "cannot open %s", ABX__SHOWN(path));
  ABX__TRY(read_tables(storage, path, error));

  const abx__set_tables *tables = &storage->tables;
  if (storage->owns_pack)
    abx__pack_hold_only(storage->pack, (const abx__table *[]){&tables->seen, &tables->before}, 2);
  snprintf(set->id, sizeof set->id, "%s", id);
  set->new_repositories = json_object_get(tables->facts, "new_repositories");
  set->commits = json_object_get(tables->facts, "commits");
  set->refs = json_object_get(tables->facts, "refs");
  set->tracked = json_object_get(tables->facts, "tracked");
  set->ignored = json_object_get(tables->facts, "ignored");
  set->hidden = json_object_get(tables->facts, "hidden");
  set->by_name = abx__json_bool(tables->facts, "by_name");
  set->count = tables->after.count;
  if (!(set->changes = calloc(set->count + 1, sizeof *set->changes)))
    return abx__fail_memory(error);
  for (size_t i = 0; i < set->count; i++)
    set->changes[i] =
        (abx__change){tables->after.entries[i].path, tables->before.entries[i].content,
                      tables->after.entries[i].content};
  return 0;
}

/* With a `pack` of -1 the set opens its own. */
static int load(const char *store, int pack, const char *id, abx__changeset **out,
                abx__error *error) {
  struct whole {
    abx__changeset set;
    struct abx__set_storage storage;
  } *whole = calloc(1, sizeof *whole);
  *out = NULL;
  if (!whole) return abx__fail_memory(error);
  whole->storage = (struct abx__set_storage){.fd = -1, .pack = pack, .owns_pack = pack < 0};
  whole->set.storage = &whole->storage;
  int rc = fill(&whole->set, store, id, error);
  if (rc < 0)
    abx__changeset_free(&whole->set);
  else
    *out = &whole->set;
  return rc;
}

int abx__changeset_load(const char *store, const char *id, abx__changeset **out,
                        abx__error *error) {
  return load(store, -1, id, out, error);
}

int abx__changeset_load_in(const abx__store *store, const char *id, abx__changeset **out) {
  return load(store->folder, store->pack, id, out, NULL);
}

const abx__change *abx__changeset_find(const abx__changeset *set, const char *path) {
  const abx__table *after = &set->storage->tables.after;
  const abx__file_entry *entry = abx__table_find(after, path);
  return entry ? &set->changes[entry - after->entries] : NULL;
}

bool abx__sorted_list_has(const json_t *list, const char *path) {
  for (size_t low = 0, high = json_array_size(list); low < high;) {
    size_t middle = low + (high - low) / 2;
    const char *item = json_string_value(json_array_get(list, middle));
    int order = strcmp(item ? item : "", path);
    if (order == 0) return true;
    if (order < 0)
      low = middle + 1;
    else
      high = middle;
  }
  return false;
}

void abx__changeset_read_mark(const char *store, const char *name, char id[ABX__SET_ID_SIZE]) {
  char path[PATH_MAX];
  abx__buf text = {.max = ABX__SET_ID_SIZE - 1};
  bool found = abx__path(path, NULL, "%s/%s", store, name) == 0 &&
               abx__read_file(path, &text, NULL) == 0 && text.len;
  snprintf(id, ABX__SET_ID_SIZE, "%s", found ? (char *)text.data : "");
  abx__buf_free(&text);
}

static int write_mark(const char *store, const char *name, const char *id, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/%s", store, name));
  return abx__write_file(path, id, strlen(id), false, error);
}

int abx__changeset_pin(const char *store, const char *id, abx__error *error) {
  return write_mark(store, "pinned", id, error);
}

abx__changeset *abx__changeset_latest(const abx__store *store) {
  char id[ABX__SET_ID_SIZE];
  abx__changeset *set;
  abx__changeset_read_mark(store->folder, "latest", id);
  abx__changeset_load_in(store, id, &set);
  return set;
}

void abx__changeset_announce(const char *store, const char *id) {
  char path[PATH_MAX];
  if (abx__path(path, NULL, "%s/sets/%s" ABX__SET_ANNOUNCED, store, id) < 0) return;
  int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  abx__close(&fd);
}

int abx__changeset_publish(const abx__store *store, const char *draft, const char *id,
                           uint64_t room, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/sets/%s", store->folder, id));
  if (rename(draft, path) != 0) return abx__fail_errno(error, "cannot make %s", ABX__SHOWN(path));
  ABX__TRY(write_mark(store->folder, "latest", id, error));
  abx__store_trim(store, id, room);
  return 0;
}
