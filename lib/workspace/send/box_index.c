/* Brings the index of a repository in a box to another commit, as a fast-forward does. The result
 * has version 3, is not split, and has none of the extensions that git can rebuild. */
#include <limits.h>

#include "core/text.h"
#include "workspace/git/oid.h"
#include "workspace/path/index_paths.h"
#include "workspace/send/box_git.h"

enum {
  STAT_SIZE = 40,
  MODE_OFFSET = 24,
  COUNT_OFFSET = 8,
  EXTENDED = 0x4000,
  STAGE = 0x3000,
  NAME_LENGTH = 0x0fff,
  SKIP_WORKTREE = 0x4000,
  INTENT_TO_ADD = 0x2000,
  ALIGNMENT = 8,
};

typedef struct editor {
  abx__index_edit *edit;
  size_t next; /* the first change that has not been made */
  uint32_t written;
  bool is_sparse;
  abx__buf *out;
} editor;

static uint32_t mode_of(const abx__index_record *entry) {
  abx__cur stat = entry->stat;
  abx__cur_take(&stat, MODE_OFFSET);
  return abx__cur_u32(&stat);
}

static void write_entry(editor *self, const abx__index_record *entry, const char *path) {
  static const uint8_t padding[ALIGNMENT];
  abx__buf *out = self->out;
  size_t start = out->len, len = strlen(path);
  abx__buf_add(out, entry->stat.at, STAT_SIZE);
  abx__buf_add(out, entry->id, self->edit->id_size);
  abx__buf_u16(out, (uint16_t)((entry->flags & ~(EXTENDED | NAME_LENGTH)) |
                               (entry->extended_flags ? EXTENDED : 0) |
                               (int)ABX__MIN(len, (size_t)NAME_LENGTH)));
  if (entry->extended_flags) abx__buf_u16(out, entry->extended_flags);
  abx__buf_add(out, path, len);
  abx__buf_add(out, padding, ALIGNMENT - (out->len - start) % ALIGNMENT);
  self->is_sparse |= mode_of(entry) == ABX__MODE_TREE;
  self->written++;
}

/* With no times and no size, git compares the file's content. */
static void write_change(editor *self, const abx__tree_change *change, const char *path,
                         bool skip_worktree) {
  uint8_t stat[STAT_SIZE] = {0};
  abx__oid id;
  if (!change->mode || !abx__oid_parse(change->id, self->edit->id_size, &id)) return;
  stat[MODE_OFFSET + 2] = (uint8_t)(change->mode >> 8);
  stat[MODE_OFFSET + 3] = (uint8_t)change->mode;
  abx__index_record entry = {.stat = abx__cur_of(stat, sizeof stat),
                             .id = id.bytes,
                             .extended_flags = skip_worktree ? SKIP_WORKTREE : 0};
  write_entry(self, &entry, path);
}

/* Adds the new files that come before `entry`, or all if that is NULL. Returns its own change. */
static const abx__tree_change *catch_up(editor *self, const abx__tree_change *entry) {
  for (; self->next < self->edit->count; self->next++) {
    const abx__tree_change *change = &self->edit->changes[self->next];
    int order = entry ? abx__tree_change_order(change, entry) : -1;
    if (order > 0) break;
    if (order == 0) return &self->edit->changes[self->next++];
    if (!abx__tree_change_is_folder(change))
      write_change(self, change, change->path, change->skip_worktree);
  }
  return NULL;
}

/* A sparse index has one entry for a whole folder, whose path ends with a slash. */
static void edit_entry(editor *self, const abx__index_record *entry, char *path, size_t len) {
  char id[2 * ABX__MAX_OID_SIZE + 1];
  bool is_folder = mode_of(entry) == ABX__MODE_TREE && path[len - 1] == '/';
  if (is_folder) path[len - 1] = '\0';
  const abx__tree_change *change =
      catch_up(self, &(abx__tree_change){path, .mode = is_folder ? ABX__MODE_TREE : 0});
  if (is_folder) path[len - 1] = '/';
  while (is_folder && self->next < self->edit->count &&
         abx__starts_with(self->edit->changes[self->next].path, path))
    self->next++;
  abx__hex(id, entry->id, self->edit->id_size);
  bool is_intent = entry->extended_flags & INTENT_TO_ADD;
  if (!change || (!strcmp(id, change->id) && mode_of(entry) == change->mode && !is_intent)) {
    write_entry(self, entry, path);
    return;
  }
  if (strcmp(id, change->old_id) != 0 && strcmp(id, change->id) != 0 && !is_intent) {
    abx__buf_string(&self->edit->staged, path);
    abx__buf_string(&self->edit->staged, id);
  }
  write_change(self, change, path, change->skip_worktree || entry->extended_flags & SKIP_WORKTREE);
}

/* Goes through the entries of one file. */
typedef struct reader {
  abx__index index;
  abx__index_record entry;
  abx__buf path;
  bool has_entry;
} reader;

static void advance(reader *self) {
  self->has_entry =
      self->index.count && abx__index_next(&self->index, &self->index.entries, &self->entry);
  if (!self->has_entry) return;
  self->index.count--;
  self->path.len = self->entry.kept;
  abx__buf_add(&self->path, self->entry.rest, self->entry.len - self->entry.kept);
  self->has_entry = !self->path.bad;
}

static bool start(reader *self, abx__cur file, size_t id_size) {
  *self = (reader){.index.id_size = id_size, .path.max = PATH_MAX};
  if (file.left && !abx__index_parse(file, &self->index)) return false;
  advance(self);
  return self->index.id_size == id_size && !self->index.has_unknown_extension;
}

static const char unreadable[] = "its index cannot be read";

/* These return NULL, or what stands in the way. */
static const char *take_entry(editor *self, const abx__index_record *entry, abx__buf *path) {
  if (!path->len) return unreadable;
  if (entry->flags & STAGE) return "it has conflicts to resolve";
  edit_entry(self, entry, (char *)path->data, path->len);
  return NULL;
}

/* A split index starts with entries that have no path. They stand in turn for those of the shared
 * file that are marked as replaced. Its other entries are new, and outweigh any of their name. */
static const char *join(editor *self, reader *own, reader *replacements, reader *shared) {
  abx__bitmap deleted = {own->index.deleted}, replaced = {own->index.replaced};
  const char *problem = NULL;
  while (*own->index.shared && own->has_entry && !own->path.len) advance(own);
  while (!problem && (own->has_entry || shared->has_entry)) {
    int order = !own->has_entry      ? 1
                : !shared->has_entry ? -1
                                     : strcmp((char *)own->path.data, (char *)shared->path.data);
    if (order <= 0) {
      problem = take_entry(self, &own->entry, &own->path);
      advance(own);
    }
    if (problem || order < 0) continue;
    bool is_replaced = abx__bitmap_next(&replaced), is_deleted = abx__bitmap_next(&deleted);
    if (is_replaced && (!replacements->has_entry || replacements->path.len)) return unreadable;
    if (order > 0 && !is_deleted)
      problem =
          take_entry(self, is_replaced ? &replacements->entry : &shared->entry, &shared->path);
    if (is_replaced) advance(replacements);
    advance(shared);
  }
  return own->path.bad || shared->path.bad ? unreadable : problem;
}

static const char *edit_entries(editor *self, abx__cur file) {
  size_t id_size = self->edit->id_size;
  reader own, replacements = {0}, shared = {0};
  bool readable = start(&own, file, id_size);
  if (readable && *own.index.shared)
    readable = self->edit->shared.left && start(&shared, self->edit->shared, id_size) &&
               start(&replacements, file, id_size);
  const char *problem = readable ? join(self, &own, &replacements, &shared) : unreadable;
  abx__buf_free(&own.path);
  abx__buf_free(&replacements.path);
  abx__buf_free(&shared.path);
  catch_up(self, NULL);
  return problem;
}

int abx__box_index_edit(abx__cur file, abx__index_edit *edit, abx__buf *out, abx__error *error) {
  editor self = {.edit = edit, .out = out};
  abx__oid sum;
  abx__buf_text(out, "DIRC");
  abx__buf_u32(out, 3);
  abx__buf_u32(out, 0);
  const char *problem = edit_entries(&self, file);
  if (problem) return abx__fail(error, ABX_ENOTSUP, "%s", problem);
  if (self.is_sparse) abx__buf_add(out, "sdir\0\0\0", 8);
  if (out->bad || edit->staged.bad) return abx__fail_memory(error);
  for (size_t i = 0; i < sizeof self.written; i++)
    out->data[COUNT_OFFSET + i] = (uint8_t)(self.written >> (24 - 8 * i));
  ABX__TRY(abx__oid_hash_bytes(edit->id_size, GIT_OBJECT_ANY, out, &sum, error));
  abx__buf_add(out, sum.bytes, edit->id_size);
  return out->bad ? abx__fail_memory(error) : 0;
}
