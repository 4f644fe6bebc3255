/* Keeps a store within a small multiple of its workspace, by deleting older sets and freeing the
 * contents that only they or an earlier baseline had. What fails here is tried again next time. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/tree.h"
#include "os/open.h"
#include "workspace/file/beneath.h"
#include "workspace/sets/pack_space.h"
#include "workspace/sets/store.h"

enum { ROOM_FOR_WANTED = 16 << 20, ROOM_FOR_OTHERS = 2 << 20 };

typedef struct stored_set {
  char id[ABX__SET_ID_SIZE];
  struct timespec time;
  uint64_t size;
} stored_set;

typedef struct allowance {
  size_t kept;
  uint64_t used, room;
} allowance;

typedef struct trimming {
  const abx__store *store;
  const char *latest;
  char pinned[ABX__SET_ID_SIZE];
  uint64_t limit, origin_end;
  bool has_moved; /* the pack has more than the origin */
  abx__table moved;
  allowance wanted, others;
  abx__buf used; /* places in the pack; `bad` if some may be missing */
} trimming;

static int list_set(void *list, int folder, const char *name) {
  struct stat status;
  if (!abx__is_set_id(name)) return 0;
  if (fstatat(folder, name, &status, 0) != 0) return -1;
  stored_set set = {.time = status.st_mtim, .size = (uint64_t)status.st_size};
  memcpy(set.id, name, sizeof set.id);
  abx__buf_add(list, &set, sizeof set);
  return 0;
}

static int newest_first(const void *a, const void *b) {
  struct timespec left = ((const stored_set *)a)->time, right = ((const stored_set *)b)->time;
  if (left.tv_sec != right.tv_sec) return left.tv_sec < right.tv_sec ? 1 : -1;
  return (left.tv_nsec < right.tv_nsec) - (left.tv_nsec > right.tv_nsec);
}

static bool is_in_baseline(const trimming *self, const abx__file_entry *entry) {
  const abx__content *now = &abx__store_find(self->store, &self->moved, entry->path)->content;
  return now->mode == entry->content.mode && now->offset == entry->content.offset;
}

/* The bytes of the pack that the table would keep from being freed. */
static uint64_t bytes_kept(const trimming *self, const abx__table *table) {
  uint64_t bytes = 0;
  for (size_t i = 0; i < table->count; i++) {
    const abx__content *content = &table->entries[i].content;
    if (content->fd == self->store->pack && content->offset >= self->origin_end &&
        !is_in_baseline(self, &table->entries[i]))
      bytes += content->stored;
  }
  return bytes;
}

static bool is_used_up(const trimming *self, const abx__table *before) {
  for (size_t i = 0; i < before->count; i++)
    if (is_in_baseline(self, &before->entries[i])) return false;
  return before->count > 0;
}

/* A set is wanted while a caller has its id and can still export from it. The newest such set
 * stays even if it is much larger than the workspace was. `tables` may be NULL. */
static bool find_room(trimming *self, const stored_set *set, const abx__set_tables *tables,
                      bool announced) {
  bool wanted = announced && !(tables && is_used_up(self, &tables->before));
  allowance *share = wanted ? &self->wanted : &self->others;
  uint64_t cost = set->size;
  if (tables) cost += bytes_kept(self, &tables->before) + bytes_kept(self, &tables->seen);
  uint64_t room = wanted && !share->kept ? self->limit : ABX__MIN(share->room, self->limit);
  if (share->kept + 1 >= ABX__KEPT_SETS || share->used + cost > room) return false;
  share->kept++;
  share->used += cost;
  return true;
}

static void keep_or_delete(trimming *self, int folder, const stored_set *stored) {
  abx__changeset *set = NULL;
  int rc = self->has_moved ? abx__changeset_load_in(self->store, stored->id, &set) : 0;
  const abx__set_tables *tables = set ? &set->storage->tables : NULL;
  char mark[ABX__SET_ID_SIZE + sizeof ABX__SET_ANNOUNCED];
  snprintf(mark, sizeof mark, "%s" ABX__SET_ANNOUNCED, stored->id);
  bool stays = !strcmp(stored->id, self->latest) || !strcmp(stored->id, self->pinned) ||
               find_room(self, stored, tables, faccessat(folder, mark, F_OK, 0) == 0);
  if (!stays) {
    unlinkat(folder, mark, 0);
    stays = unlinkat(folder, stored->id, 0) != 0;
  }
  /* A damaged set refers to nothing, but one that cannot be read just now may. */
  if (stays && rc < 0 && rc != ABX_EPROTO) self->used.bad = true;
  if (stays && tables) {
    abx__pack_note_used(&self->used, self->store->pack, &tables->seen);
    abx__pack_note_used(&self->used, self->store->pack, &tables->before);
  }
  abx__changeset_free(set);
}

static void prune_sets(trimming *self) {
  char path[PATH_MAX];
  abx__buf list = {0};
  int folder = abx__path(path, NULL, "%s/sets", self->store->folder) < 0
                   ? -1
                   : open(path, ABX__O_HANDLE | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0 || abx__each_name(folder, list_set, &list) < 0 || list.bad) self->used.bad = true;
  stored_set *sets = (void *)list.data;
  size_t count = list.len / sizeof *sets;
  if (count) qsort(sets, count, sizeof *sets, newest_first);
  for (size_t i = 0; i < count; i++) keep_or_delete(self, folder, &sets[i]);
  abx__buf_free(&list);
  abx__close(&folder);
}

/* A power cut must not bring back a set or a baseline whose contents have gone. */
static int flush_names(const void *folder) {
  static const char *const names[] = {"sets", "latest", "."};
  char path[PATH_MAX];
  for (size_t i = 0; i < ABX__COUNT(names); i++) {
    ABX__TRY(abx__path(path, NULL, "%s/%s", (const char *)folder, names[i]));
    ABX__TRY(abx__sync_path(path, NULL));
  }
  return 0;
}

static uint64_t end_of(const abx__table *origin) {
  uint64_t end = 0;
  for (size_t i = 0; i < origin->count; i++) {
    const abx__content *content = &origin->entries[i].content;
    if (content->offset + content->stored > end) end = content->offset + content->stored;
  }
  return end;
}

/* An export that is cut short needs its set, to move the baseline later. */
static bool is_exporting(const abx__store *store) {
  char path[PATH_MAX];
  return abx__path(path, NULL, "%s/exporting.json", store->folder) == 0 && access(path, F_OK) == 0;
}

void abx__store_trim(const abx__store *store, const char *latest, uint64_t limit) {
  if (is_exporting(store)) return;
  trimming self = {.store = store, .latest = latest, .limit = limit};
  self.origin_end = end_of(&store->origin);
  self.wanted.room = ROOM_FOR_WANTED + self.origin_end;
  self.others.room = ROOM_FOR_OTHERS;
  abx__changeset_read_mark(store->folder, "pinned", self.pinned);
  self.has_moved = lseek(store->pack, 0, SEEK_END) > (off_t)self.origin_end;

  /* An export adds to the pack under this lock, and may have moved the baseline since `store` was
   * opened. */
  char path[PATH_MAX];
  int lock = self.has_moved && abx__path(path, NULL, "%s/lock", store->folder) == 0
                 ? abx__lock(path, false, NULL)
                 : -1;
  abx__buf bytes = {0};
  if (!self.has_moved || abx__store_load_table(store, "moved", &bytes, &self.moved, NULL) == 0) {
    prune_sets(&self);
    abx__pack_note_used(&self.used, store->pack, &self.moved);
    if (lock >= 0)
      abx__pack_free_unused(store->pack, self.origin_end, &self.used, flush_names, store->folder);
  }
  if (lock >= 0) close(lock);
  abx__table_free(&self.moved);
  abx__buf_free(&bytes);
  abx__buf_free(&self.used);
}
