/* Writes an index's entries, its cached trees and its resolved conflicts. */
#include "workspace/git/index_write.h"

enum { ALIGNMENT = 8, STAGES = 3 };

static void add_entry(const abx__index_entry *whole, size_t id_size, abx__buf *out) {
  const git_index_entry *entry = &whole->git;
  const uint32_t fields[] = {(uint32_t)entry->ctime.seconds,
                             entry->ctime.nanoseconds,
                             (uint32_t)entry->mtime.seconds,
                             entry->mtime.nanoseconds,
                             entry->dev,
                             entry->ino,
                             entry->mode,
                             entry->uid,
                             entry->gid,
                             entry->file_size};
  size_t start = out->len, len = strlen(entry->path);
  for (size_t i = 0; i < ABX__COUNT(fields); i++) abx__buf_u32(out, fields[i]);
  abx__buf_add(out, whole->id.bytes, id_size);
  abx__buf_u16(out, (uint16_t)(entry->flags | ABX__MIN(len, (size_t)GIT_INDEX_ENTRY_NAMEMASK) |
                               (entry->flags_extended ? GIT_INDEX_ENTRY_EXTENDED : 0U)));
  if (entry->flags_extended) abx__buf_u16(out, entry->flags_extended);
  abx__buf_add(out, entry->path, len);
  abx__buf_add(out, (uint8_t[ALIGNMENT]){0}, ALIGNMENT - (out->len - start) % ALIGNMENT);
}

typedef struct cached_tree {
  const abx__index_entry *first, *end;
  size_t name_at, prefix_len; /* in the paths: where its name starts, and the end of its slash */
  bool valid;
  abx__oid id;
} cached_tree;

/* Cached trees spare git from reading those of HEAD. Finds the tree's `end`, `valid` and `id`. */
static int add_tree(const abx__index_spec *spec, cached_tree *self, abx__buf *out,
                    abx__error *error) {
  abx__buf tree = {0}, children = {0};
  const abx__index_entry *entry = self->first;
  size_t child_count = 0;
  int rc = 0;
  self->valid = true;
  while (rc == 0 && entry < spec->entries + spec->count &&
         strncmp(entry->git.path, self->first->git.path, self->prefix_len) == 0) {
    const char *name = entry->git.path + self->prefix_len;
    size_t len = strcspn(name, "/");
    if (name[len]) {
      cached_tree child = {entry, NULL, self->prefix_len, self->prefix_len + len + 1};
      rc = add_tree(spec, &child, &children, error);
      abx__tree_add(&tree, spec->id_size, GIT_FILEMODE_TREE, name, len, &child.id);
      self->valid &= child.valid;
      child_count++;
      entry = child.end;
    } else {
      abx__tree_add(&tree, spec->id_size, entry->git.mode, name, len, &entry->id);
      self->valid &= !git_index_entry_stage(&entry->git) &&
                     !(entry->git.flags_extended & GIT_INDEX_ENTRY_INTENT_TO_ADD);
      entry++;
    }
  }
  self->end = entry;
  if (rc == 0) rc = abx__oid_hash_bytes(spec->id_size, GIT_OBJECT_TREE, &tree, &self->id, error);
  self->valid &= abx__oid_find(spec->objects, &self->id.key) != NULL;
  if (self->prefix_len)
    abx__buf_add(out, self->first->git.path + self->name_at, self->prefix_len - self->name_at - 1);
  abx__buf_u8(out, 0);
  abx__buf_printf(out, "%td %zu\n", self->valid ? self->end - self->first : -1, child_count);
  if (self->valid) abx__buf_add(out, self->id.bytes, spec->id_size);
  abx__buf_add(out, children.data, children.len);
  out->bad |= children.bad;
  abx__buf_free(&tree);
  abx__buf_free(&children);
  return rc;
}

static const char *take_text(abx__cur *bytes) {
  const uint8_t *end = memchr(bytes->at, '\0', bytes->left);
  return (const char *)abx__cur_take(bytes, end ? (size_t)(end - bytes->at) + 1 : SIZE_MAX);
}

/* A record is a path, the mode of each stage, and the id of each stage whose mode is not 0. */
static void add_resolved(const abx__index_spec *spec, abx__buf *out) {
  for (abx__cur records = spec->resolve_undo; records.left && !records.bad;) {
    const char *start = take_text(&records), *mode;
    size_t ids = 0;
    for (int i = 0; i < STAGES && (mode = take_text(&records)); i++) ids += strcmp(mode, "0") != 0;
    bool whole = true;
    for (const uint8_t *bytes; ids && (bytes = abx__cur_take(&records, spec->id_size)); ids--) {
      abx__oid id = abx__oid_of(bytes, spec->id_size);
      whole &= abx__oid_find(spec->objects, &id.key) != NULL;
    }
    if (whole && !records.bad) abx__buf_add(out, start, (size_t)((const char *)records.at - start));
  }
}

/* Frees `body`. */
static void add_extension(const char *signature, abx__buf *body, abx__buf *out) {
  if (body->len) {
    abx__buf_text(out, signature);
    abx__buf_u32(out, (uint32_t)body->len);
    abx__buf_add(out, body->data, body->len);
  }
  out->bad |= body->bad;
  abx__buf_free(body);
}

int abx__index_write(const abx__index_spec *spec, abx__buf *out, abx__error *error) {
  bool extended = false;
  for (size_t i = 0; i < spec->count; i++) extended |= spec->entries[i].git.flags_extended != 0;
  abx__buf_text(out, "DIRC");
  abx__buf_u32(out, extended ? 3 : 2);
  abx__buf_u32(out, (uint32_t)spec->count);
  for (size_t i = 0; i < spec->count; i++) add_entry(&spec->entries[i], spec->id_size, out);

  abx__buf body = {0};
  int rc = spec->count ? add_tree(spec, &(cached_tree){spec->entries}, &body, error) : 0;
  add_extension("TREE", &body, out);
  add_resolved(spec, &body);
  add_extension("REUC", &body, out);
  abx__oid sum = {0};
  if (rc == 0) rc = abx__oid_hash_bytes(spec->id_size, GIT_OBJECT_ANY, out, &sum, error);
  abx__buf_add(out, sum.bytes, spec->id_size);
  return rc == 0 && out->bad ? abx__fail_memory(error) : rc;
}
