/* Does the host's side of a checkpoint: it stores its number, and repairs a disk that is behind
 * it. */
#include "workspace/sets/checkpoint.h"

#include <errno.h>
#include <unistd.h>

#include "core/text.h"
#include "workspace/path/mentions.h"
#include "workspace/sets/deliver.h"
#include "workspace/sets/store.h"

enum { STORED_VERSION = 1 };

static bool has_file(const char *store, const char *name) {
  char path[PATH_MAX];
  return abx__path(path, NULL, "%s/%s", store, name) == 0 && access(path, F_OK) == 0;
}

static int load(const char *store, json_t **out, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/checkpoint.json", store));
  if (access(path, F_OK) == 0) return abx__json_load(path, STORED_VERSION, out, error);
  return (*out = json_object()) ? 0 : abx__fail_memory(error);
}

static int save(const char *store, json_t *checkpoint, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/checkpoint.json", store));
  return abx__json_save(path, checkpoint, STORED_VERSION, true, error);
}

static uint32_t number_of(const json_t *checkpoint) {
  return (uint32_t)abx__json_int(checkpoint, "number", 0);
}

static int receive_end(abx__transfer *guest, abx__error *error) {
  int kind = abx__transfer_receive(guest, &(abx__cur){0}, error);
  return kind > ABX__FILES_END ? abx__transfer_nonsense(error) : kind;
}

/* A `wanted` of 0 only reads. A disk that has become read-only keeps the number that it has. */
static int exchange_numbers(abx__transfer *guest, uint32_t wanted, uint32_t *on_disk,
                            abx__error *error) {
  abx__buf_u32(abx__transfer_begin(guest, ABX__FILES_CHECKPOINT), wanted);
  abx__transfer_end(guest);
  abx__cur body;
  int kind = abx__transfer_receive(guest, &body, error);
  ABX__TRY(kind);
  *on_disk = abx__cur_u32(&body);
  if (kind != ABX__FILES_CHECKPOINT || !abx__cur_done(&body)) return abx__transfer_nonsense(error);
  return receive_end(guest, error);
}

/* `news` is NULL, or has other keys to store. */
static int advance(const char *store, abx__transfer *guest, json_t *news, abx__error *error) {
  json_t *checkpoint;
  uint32_t number;
  ABX__TRY(load(store, &checkpoint, error));
  int rc = exchange_numbers(guest, number_of(checkpoint) + 1, &number, error);
  if (rc == 0 && (json_object_set_new(checkpoint, "number", json_integer(number)) < 0 ||
                  (news && json_object_update(checkpoint, news) < 0)))
    rc = abx__fail_memory(error);
  if (rc == 0) rc = save(store, checkpoint, error);
  json_decref(checkpoint);
  return rc;
}

int abx__checkpoint_after_scan(const char *store, abx__transfer *guest, abx__error *error) {
  return advance(store, guest, NULL, error);
}

int abx__checkpoint_after_delivery(const char *store, abx__transfer *guest, const char *set,
                                   json_t *paths, abx__error *error) {
  json_t *news = json_pack("{ss sO}", "after_set", set, "delivered", paths);
  int rc = news ? advance(store, guest, news, error) : abx__fail_memory(error);
  json_decref(news);
  return rc;
}

int abx__checkpoint_set_in_use(const char *store, bool in_use, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/in-use", store));
  if (in_use) return abx__write_file(path, "", 0, false, error);
  if (unlink(path) == 0 || errno == ENOENT) return 0;
  return abx__fail_errno(error, "cannot remove %s", ABX__SHOWN(path));
}

bool abx__checkpoint_needs_check(const char *store) {
  return has_file(store, "in-use") || has_file(store, "checkpoint.json");
}

/* ---- Repair ---------------------------------------------------------------------------------- */

typedef struct repair {
  abx__transfer *guest;
  json_t *checkpoint;
  bool behind; /* the disk's number is lower than the host's */
  abx__store store;
  abx__changeset *latest;
  abx__table changed;  /* the guest's files as last known, where they are not the origin's */
  abx__table probed;   /* all of its files that the host knows */
  abx__buf deliveries; /* of abx__delivery */
  abx__error *error;
} repair;

/* If a path has several entries, the last one is the most recent. */
static int list_changed(repair *self) {
  const abx__store *store = &self->store;
  const abx__table *seen = self->latest ? &self->latest->storage->tables.seen : &store->moved;
  for (size_t i = 0; i < store->moved.count; i++) {
    const char *path = store->moved.entries[i].path;
    const abx__file_entry *original = abx__table_find(&store->origin, path);
    abx__table_add(&self->changed, original ? original : &(abx__file_entry){.path = path}, false);
  }
  for (size_t i = 0; i < seen->count; i++) abx__table_add(&self->changed, &seen->entries[i], false);

  const char *after_set = abx__json_string_or_empty(self->checkpoint, "after_set");
  const json_t *delivered = self->latest && strcmp(after_set, self->latest->id) == 0
                                ? json_object_get(self->checkpoint, "delivered")
                                : NULL;
  for (size_t i = 0; i < json_array_size(delivered); i++) {
    const char *path = json_string_value(json_array_get(delivered, i));
    if (!path) continue;
    abx__file_entry entry = *abx__store_find(store, &store->moved, path);
    entry.path = path;
    abx__table_add(&self->changed, &entry, false);
  }
  abx__table_sort(&self->changed);
  return abx__table_check(&self->changed, self->error);
}

static void plan(repair *self, const abx__file_entry *entry) {
  abx__delivery delivery = {entry->path, entry->content, entry->content, .if_different = true};
  abx__buf_add(&self->deliveries, &delivery, sizeof delivery);
}

static int send_probe(repair *self) {
  abx__join join = {.tables = {&self->store.origin, &self->changed}};
  while (abx__join_step(&join)) {
    const abx__file_entry *entry = join.found[1] ? join.found[1] : join.found[0];
    if (!entry->content.mode) continue;
    abx__table_add(&self->probed, entry, false);
    abx__buf *record = abx__transfer_begin(self->guest, ABX__FILES_KNOWN);
    abx__buf_string(record, entry->path);
    abx__buf_u64(record, entry->guest_stamp);
    abx__buf_u64(record, entry->content.size);
    abx__transfer_end(self->guest);
  }
  abx__transfer_send(self->guest, ABX__FILES_PROBE, NULL, 0);
  return abx__table_check(&self->probed, self->error);
}

static bool is_text(const abx__content *content) {
  uint8_t start[8000];
  abx__reader *reader;
  if (abx__reader_open(content, &reader, NULL) < 0) return false;
  ssize_t len = abx__reader_read(reader, start, sizeof start, NULL);
  abx__reader_close(reader);
  return len > 0 && !memchr(start, '\0', (size_t)len);
}

/* A journal keeps a file's times and length through a crash, but not always its bytes. Text that
 * now ends in zeros has lost an append, but may hold earlier edits too, so it is not replaced. Any
 * other difference on a disk that has reached the checkpoint is an edit that came after it. */
static void weigh(repair *self, const abx__file_entry *entry, uint8_t finding, json_t *damaged) {
  bool has_changed = abx__table_find(&self->changed, entry->path) != NULL;
  if (has_changed && self->behind) return;
  if ((finding == ABX__PROBE_BLANK && entry->content.size) ||
      (finding == ABX__PROBE_SAME_STAMP && has_changed))
    plan(self, entry);
  else if (finding == ABX__PROBE_ENDS_IN_ZERO && is_text(&entry->content))
    json_array_append_new(damaged, abx__json_text(entry->path));
}

static int probe(repair *self, json_t *damaged) {
  ABX__TRY(send_probe(self));
  for (size_t next = 0; next < self->probed.count;) {
    abx__cur body;
    int kind = abx__transfer_receive(self->guest, &body, self->error);
    ABX__TRY(kind);
    if (kind != ABX__FILES_VERDICTS || !body.left || body.left > self->probed.count - next)
      return abx__transfer_nonsense(self->error);
    while (body.left) weigh(self, &self->probed.entries[next++], abx__cur_u8(&body), damaged);
  }
  return receive_end(self->guest, self->error);
}

static int put_back(repair *self, abx__job *job, json_t *damaged) {
  if (self->deliveries.bad) return abx__fail_memory(self->error);
  abx__delivery *deliveries = (void *)self->deliveries.data;
  size_t count = self->deliveries.len / sizeof *deliveries;
  int rc = abx__deliver(self->guest, deliveries, count, self->error);
  abx__mentions repaired = {0};
  for (size_t i = 0; i < count; i++) {
    if (rc < 0) json_array_append_new(damaged, abx__json_text(deliveries[i].path));
    if (rc == 0 && deliveries[i].delivered) abx__mention(&repaired, deliveries[i].path);
  }
  if (repaired.count)
    abx__job_notice(job, "workspace",
                    "the box's disk had lost recent writes, so these are back as they were last "
                    "seen: %s",
                    abx__mentions_text(&repaired));
  abx__buf_free(&repaired.text);
  return rc;
}

/* On a disk that is behind, a file that the last scan did not find was deleted before that scan. */
static int find_strays(repair *self, const abx__freeze_spec *spec, json_t *damaged) {
  abx__changeset *set;
  int rc = abx__freeze(spec, &set, self->error);
  if (rc < 0) return rc == ABX_ELIMIT ? 0 : rc;
  for (size_t i = 0; rc == 0 && i < set->count; i++)
    if (!abx__table_find(&self->changed, set->changes[i].path) &&
        json_array_append_new(damaged, abx__json_text(set->changes[i].path)) < 0)
      rc = abx__fail_memory(self->error);
  abx__changeset_free(set);
  return rc;
}

static int check(repair *self, const abx__freeze_spec *spec, json_t *damaged) {
  const char *store = spec->store;
  uint32_t on_disk;
  ABX__TRY(load(store, &self->checkpoint, self->error));
  ABX__TRY(exchange_numbers(self->guest, 0, &on_disk, self->error));
  self->behind = on_disk < number_of(self->checkpoint);
  if (!self->behind && !has_file(store, "in-use")) return 0;

  ABX__TRY(abx__store_open(&self->store, store, self->error));
  self->latest = abx__changeset_latest(&self->store);
  ABX__TRY(list_changed(self));
  for (size_t i = 0; self->behind && i < self->changed.count; i++)
    plan(self, &self->changed.entries[i]);
  ABX__TRY(probe(self, damaged));
  ABX__TRY(put_back(self, spec->job, damaged));
  if (self->behind) ABX__TRY(find_strays(self, spec, damaged));
  return advance(store, self->guest, NULL, self->error);
}

int abx__checkpoint_check(const abx__freeze_spec *spec, json_t *damaged, abx__error *error) {
  repair self = {.guest = spec->guest, .store.pack = -1, .error = error};
  int rc = check(&self, spec, damaged);
  abx__buf_free(&self.deliveries);
  abx__table_free(&self.probed);
  abx__table_free(&self.changed);
  abx__changeset_free(self.latest);
  abx__store_close(&self.store);
  json_decref(self.checkpoint);
  return rc;
}
