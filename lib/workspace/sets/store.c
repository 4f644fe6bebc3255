/* Opens and locks a box's store, and reads and writes its files. */
#include "workspace/sets/store.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/text.h"
#include "workspace/path/paths.h"
#include "workspace/sets/pack.h"
#include "workspace/sets/pack_space.h"

int abx__store_check_magic(abx__cur *bytes, const char *path, abx__error *error) {
  const uint8_t *magic = abx__cur_take(bytes, ABX__STORE_MAGIC_SIZE);
  enum { VERSION = ABX__STORE_MAGIC_SIZE - 1 };
  if (magic && memcmp(magic, ABX__STORE_MAGIC, VERSION) == 0 && magic[VERSION] >= 1 &&
      magic[VERSION] <= ABX__STORE_MAGIC[VERSION])
    return 0;
  return abx__fail(error, ABX_EPROTO, "%s is damaged, or from a newer agentbox", ABX__SHOWN(path));
}

static int load(const char *folder, const char *name, abx__buf *bytes, abx__cur *out,
                abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/%s", folder, name));
  ABX__TRY(abx__read_file(path, bytes, error));
  *out = abx__cur_of(bytes->data, bytes->len);
  return abx__store_check_magic(out, path, error);
}

/* Frees `bytes`. */
static int save(const char *folder, const char *name, abx__buf *bytes, bool durable,
                abx__error *error) {
  char path[PATH_MAX];
  int rc = bytes->bad ? abx__fail_memory(error) : abx__path(path, error, "%s/%s", folder, name);
  if (rc == 0) rc = abx__write_file(path, bytes->data, bytes->len, durable, error);
  abx__buf_free(bytes);
  return rc;
}

int abx__store_load_table(const abx__store *store, const char *name, abx__buf *bytes,
                          abx__table *out, abx__error *error) {
  abx__cur cur;
  ABX__TRY(load(store->folder, name, bytes, &cur, error));
  return abx__table_decode(out, &cur, store->pack, -1, error);
}

int abx__store_save_table(const char *folder, const char *name, const abx__table *table,
                          int pack_fd, bool durable, abx__error *error) {
  ABX__TRY(abx__table_check(table, error));
  abx__buf bytes = {0};
  abx__buf_add(&bytes, ABX__STORE_MAGIC, ABX__STORE_MAGIC_SIZE);
  abx__table_encode(table, pack_fd, &bytes);
  return save(folder, name, &bytes, durable, error);
}

int abx__store_save_rules(const char *folder, const abx__ignores *rules, abx__error *error) {
  abx__buf bytes = {0};
  abx__buf_add(&bytes, ABX__STORE_MAGIC, ABX__STORE_MAGIC_SIZE);
  abx__buf_add(&bytes, rules->encoded.data, rules->encoded.len);
  return save(folder, "rules", &bytes, false, error);
}

int abx__store_load_facts(const char *folder, json_t **out, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/workspace.json", folder));
  return abx__json_load(path, ABX__STORE_WITH_DEPENDENCIES, out, error);
}

int abx__store_save_facts(const char *folder, json_t *facts, bool durable, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/workspace.json", folder));
  int version =
      json_object_get(facts, "dependencies") ? ABX__STORE_WITH_DEPENDENCIES : ABX__STORE_VERSION;
  return abx__json_save(path, facts, version, durable, error);
}

int abx__store_open(abx__store *store, const char *folder, abx__error *error) {
  char path[PATH_MAX];
  abx__cur bytes;
  *store = (abx__store){.pack = -1};
  ABX__TRY(abx__path(store->folder, error, "%s", folder));
  ABX__TRY(abx__store_load_facts(folder, &store->facts, error));
  ABX__TRY(abx__path(path, error, "%s/pack", folder));
  if ((store->pack = open(path, O_RDWR | O_CLOEXEC)) < 0)
    return abx__fail_errno(error, "cannot open %s", ABX__SHOWN(path));
  ABX__TRY(abx__pack_hold(store->pack, error));
  ABX__TRY(abx__store_load_table(store, "origin", &store->origin_bytes, &store->origin, error));
  ABX__TRY(abx__store_load_table(store, "moved", &store->moved_bytes, &store->moved, error));
  abx__pack_hold_only(store->pack, (const abx__table *[]){&store->moved}, 1);
  abx__buf rules = {0};
  int rc = load(folder, "rules", &rules, &bytes, error);
  if (rc == 0) rc = abx__ignores_decode(&store->rules, bytes, error);
  abx__buf_free(&rules);
  return rc;
}

void abx__store_close(abx__store *store) {
  json_decref(store->facts);
  store->facts = NULL;
  abx__close(&store->pack);
  abx__table_free(&store->origin);
  abx__table_free(&store->moved);
  abx__ignores_free(&store->rules);
  abx__buf_free(&store->origin_bytes);
  abx__buf_free(&store->moved_bytes);
}

const abx__file_entry *abx__store_find(const abx__store *store, const abx__table *over,
                                       const char *path) {
  static const abx__file_entry absent = {0};
  const abx__file_entry *entry = abx__table_find(over, path);
  if (!entry) entry = abx__table_find(&store->origin, path);
  return entry ? entry : &absent;
}

bool abx__store_is_current(const char *folder) {
  char path[PATH_MAX];
  return abx__path(path, NULL, "%s/current", folder) == 0 && access(path, F_OK) == 0;
}

int abx__store_set_current(const char *folder, bool current, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/current", folder));
  if (current) return abx__write_file(path, "", 0, false, error);
  if (unlink(path) == 0 || errno == ENOENT) return 0;
  return abx__fail_errno(error, "cannot remove %s", ABX__SHOWN(path));
}

/* ---- The baseline ---------------------------------------------------------------------------- */

struct abx__baseline {
  abx__store store;
  abx__pack pack;
  abx__table moved; /* the store's, and then what was set */
  int lock;
};

static int open_baseline(abx__baseline *baseline, const char *store, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/lock", store));
  if (access(store, F_OK) != 0) return abx__fail(error, ABX_ENOENT, "the box's files are gone");
  if ((baseline->lock = abx__lock(path, true, error)) < 0) return baseline->lock;
  ABX__TRY(abx__store_open(&baseline->store, store, error));
  for (size_t i = 0; i < baseline->store.moved.count; i++)
    abx__table_add(&baseline->moved, &baseline->store.moved.entries[i], false);
  return abx__pack_open(&baseline->pack, baseline->store.pack, error);
}

int abx__baseline_open(const char *store, abx__baseline **out, abx__error *error) {
  abx__baseline *baseline = calloc(1, sizeof *baseline);
  if (!baseline) return abx__fail_memory(error);
  baseline->lock = baseline->store.pack = -1;
  int rc = open_baseline(baseline, store, error);
  if (rc < 0) abx__baseline_close(baseline);
  *out = rc < 0 ? NULL : baseline;
  return rc;
}

abx__content abx__baseline_get(const abx__baseline *baseline, const char *path) {
  return abx__store_find(&baseline->store, &baseline->store.moved, path)->content;
}

int abx__baseline_set_stamped(abx__baseline *baseline, const char *path,
                              const abx__content *content, uint64_t host_stamp, abx__error *error) {
  if (!abx__is_plain_path(path) || abx__has_git_part(path))
    return abx__fail(error, ABX_EINVAL, "%s is no path in a workspace", ABX__SHOWN(path));
  abx__file_entry entry = {.path = path, .content = abx__baseline_get(baseline, path)};
  int same = abx__content_same(&entry.content, content, error);
  if (same < 0) return same;
  if (!same) ABX__TRY(abx__pack_copy(&baseline->pack, content, &entry.content, error));
  entry.host_stamp = host_stamp;
  abx__table_add(&baseline->moved, &entry, true);
  return abx__table_check(&baseline->moved, error);
}

int abx__baseline_set(abx__baseline *baseline, const char *path, const abx__content *content,
                      abx__error *error) {
  return abx__baseline_set_stamped(baseline, path, content, 0, error);
}

/* A file that has come and gone needs no entry. */
static void drop_passing_files(abx__baseline *baseline) {
  abx__table *moved = &baseline->moved;
  size_t kept = 0;
  for (size_t i = 0; i < moved->count; i++)
    if (moved->entries[i].content.mode ||
        abx__table_find(&baseline->store.origin, moved->entries[i].path))
      moved->entries[kept++] = moved->entries[i];
  moved->count = kept;
}

int abx__baseline_commit(abx__baseline *baseline, abx__error *error) {
  abx__store *store = &baseline->store;
  if (baseline->moved.count == store->moved.count) return 0;
  ABX__TRY(abx__pack_flush(&baseline->pack, error));
  if (fdatasync(store->pack) != 0) return abx__fail_errno(error, "cannot save the box's baseline");
  abx__table_sort(&baseline->moved);
  drop_passing_files(baseline);
  return abx__store_save_table(store->folder, "moved", &baseline->moved, store->pack, true, error);
}

void abx__baseline_close(abx__baseline *baseline) {
  if (!baseline) return;
  abx__table_free(&baseline->moved);
  abx__pack_free(&baseline->pack);
  abx__store_close(&baseline->store);
  if (baseline->lock >= 0) close(baseline->lock);
  free(baseline);
}
