/* Copies the wanted objects and no others: a stash or a forgotten `git add` may hold a file that
 * was left out. A loose object, or a pack with nothing else in it, goes as it is. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/text.h"
#include "workspace/copy_in/git_copy.h"

enum { MAX_ENTRY_HEAD = 48, MAX_FILE_NAME = 128 };

typedef struct object_copy {
  abx__git_copy *copy;
  uint32_t objects, packs, fans[256]; /* inodes */
} object_copy;

typedef struct source_pack {
  int fd;
  abx__pack_index index;
  abx__packed *objects; /* by offset */
  size_t count;
  uint64_t end;
} source_pack;

static int pack_anew(abx__git_copy *copy, const abx__oid *id) {
  abx__buf bytes = {.max = SIZE_MAX};
  int type = abx__odb_read(copy->from->odb, id, &bytes, copy->error);
  int rc = type < 0 ? type
                    : abx__git_pack_add(&copy->pack, id, type, bytes.data, bytes.len, copy->error);
  abx__buf_free(&bytes);
  return rc;
}

/* A delta stays one only if its base is in the new pack already. */
static int repack_entry(abx__git_copy *copy, const source_pack *source, size_t i) {
  const abx__packed *object = &source->objects[i];
  uint64_t end = i + 1 < source->count ? object[1].offset : source->end;
  uint8_t bytes[MAX_ENTRY_HEAD];
  ssize_t got = pread(source->fd, bytes, sizeof bytes, (off_t)object->offset);
  abx__cur head = abx__cur_of(bytes, got < 0 ? 0 : (size_t)got);
  abx__pack_entry entry;
  if (!abx__pack_entry_parse(&head, object->offset, &source->index, &entry))
    return pack_anew(copy, &object->id);
  abx__packed key = {.offset = entry.base};
  const abx__packed *base =
      entry.base ? bsearch(&key, source->objects, i, sizeof key, abx__packed_by_offset) : NULL;
  const abx__oid_slot *slot = base ? abx__oid_find(&copy->wanted, &base->id.key) : NULL;
  uint64_t start = object->offset + (size_t)(head.at - bytes);
  if (start > end || (entry.base && !(slot && slot->state == ABX__OID_PACKED)))
    return pack_anew(copy, &object->id);
  ABX__TRY(abx__git_pack_begin(&copy->pack, &object->id, entry.type, entry.size,
                               base ? &base->id : NULL, copy->error));
  abx__content deflated = abx__content_of_fd(0, source->fd, start, end - start);
  return abx__content_stream(&deflated, abx__git_pack_write, &copy->pack, copy->error);
}

static int repack(abx__git_copy *copy, const abx__odb_pack *pack, abx__packed *objects,
                  size_t count) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, copy->error, "%s.pack", pack->stem));
  source_pack source = {open(path, O_RDONLY | O_CLOEXEC), pack->index, objects, count};
  if (source.fd < 0) return abx__fail_errno(copy->error, "cannot read %s", ABX__SHOWN(path));
  source.end = (uint64_t)lseek(source.fd, 0, SEEK_END) - copy->id_size;
  qsort(objects, count, sizeof *objects, abx__packed_by_offset);
  int rc = 0;
  for (size_t i = 0; rc == 0 && i < count; i++) {
    abx__oid_slot *slot = abx__oid_find(&copy->wanted, &objects[i].id.key);
    if (!slot || slot->state != ABX__OID_WANTED) continue;
    abx__job_progress(copy->copier->spec->job, "copying the history", i, count, "objects");
    rc = abx__job_cancelled(copy->copier->spec->job)
             ? abx__fail(copy->error, ABX_ECANCELED, "cancelled")
             : repack_entry(copy, &source, i);
    slot->state = ABX__OID_PACKED;
  }
  close(source.fd);
  return rc;
}

/* Git lets the objects of such a pack refer to ones that it lacks. */
static int mark_as_promisor(object_copy *self, const char *start, const abx__oid *name) {
  char file[MAX_FILE_NAME];
  if (!self->copy->promisor) return 0;
  snprintf(file, sizeof file, "%s-%s.promisor", start, ABX__OID_TEXT(name, self->copy->id_size));
  return abx__copier_text(self->copy->copier, self->packs, file, &(abx__buf){0});
}

static int copy_pack_files(object_copy *self, const char *stem, const abx__oid *name) {
  static const char *const endings[] = {"pack", "idx"};
  abx__git_copy *copy = self->copy;
  for (size_t i = 0; i < ABX__COUNT(endings); i++) {
    char path[PATH_MAX], file[MAX_FILE_NAME];
    ABX__TRY(abx__path(path, copy->error, "%s.%s", stem, endings[i]));
    snprintf(file, sizeof file, "pack-%s.%s", ABX__OID_TEXT(name, self->copy->id_size), endings[i]);
    ABX__TRY(abx__copier_file(copy->copier, self->packs, file, path));
  }
  return mark_as_promisor(self, "pack", name);
}

static int sort_out_pack(object_copy *self, const abx__odb_pack *pack, abx__packed *objects,
                         size_t count) {
  abx__git_copy *copy = self->copy;
  size_t wanted = 0, needed = 0;
  for (size_t i = 0; i < count; i++) {
    const abx__oid_slot *slot = abx__oid_find(&copy->wanted, &objects[i].id.key);
    wanted += slot != NULL;
    needed += slot && slot->state == ABX__OID_WANTED;
  }
  if (!needed) return 0;
  if (wanted < count) return repack(copy, pack, objects, count);
  for (size_t i = 0; i < count; i++) {
    abx__oid_slot *slot = abx__oid_find(&copy->wanted, &objects[i].id.key);
    if (slot->state == ABX__OID_WANTED) slot->state = ABX__OID_COPIED;
  }
  return copy_pack_files(self, pack->stem, &pack->name);
}

static int copy_pack(object_copy *self, abx__odb_pack pack) {
  abx__buf objects = {0};
  int rc = abx__git_index_parse(pack.index_bytes, self->copy->id_size, &objects, self->copy->error);
  if (rc == 0)
    rc = sort_out_pack(self, &pack, (void *)objects.data, objects.len / sizeof(abx__packed));
  abx__buf_free(&objects);
  return rc;
}

static int copy_loose(object_copy *self, const char *folder, const char *fan, const char *name) {
  abx__git_copy *copy = self->copy;
  char path[PATH_MAX];
  abx__oid id;
  ABX__TRY(abx__path(path, copy->error, "%s%s", fan, name));
  if (strlen(path) != 2 * copy->id_size || !abx__oid_parse(path, copy->id_size, &id)) return 0;
  abx__oid_slot *slot = abx__oid_find(&copy->wanted, &id.key);
  if (!slot || slot->state != ABX__OID_WANTED) return 0;
  uint32_t *parent = &self->fans[id.bytes[0]];
  if (!*parent) ABX__TRY(abx__copier_folder(copy->copier, self->objects, fan, parent));
  ABX__TRY(abx__path(path, copy->error, "%s/%s", folder, name));
  int rc = abx__copier_file(copy->copier, *parent, name, path);
  if (rc == 0) slot->state = ABX__OID_COPIED;
  return rc == ABX_ENOENT ? 0 : rc;
}

static int copy_fan(object_copy *self, const char *objects, uint8_t first) {
  char path[PATH_MAX], fan[3];
  abx__hex(fan, &first, 1);
  ABX__TRY(abx__path(path, self->copy->error, "%s/%s", objects, fan));
  DIR *folder = opendir(path);
  int rc = folder ? 0 : abx__fail_errno(self->copy->error, "cannot read %s", ABX__SHOWN(path));
  if (!folder) return rc == ABX_ENOENT ? 0 : rc;
  for (struct dirent *entry; rc == 0 && (entry = readdir(folder));)
    rc = copy_loose(self, path, fan, entry->d_name);
  closedir(folder);
  return rc;
}

static int copy_packs(object_copy *self, size_t *done) {
  abx__odb *odb = self->copy->from->odb;
  ABX__TRY(abx__odb_refresh(odb, self->copy->error));
  for (const abx__odb_pack *pack; (pack = abx__odb_pack_at(odb, *done)); ++*done)
    ABX__TRY(copy_pack(self, *pack));
  return 0;
}

/* Git may pack the loose objects meanwhile, so new packs are looked for afterwards. */
static int visit_all(object_copy *self) {
  size_t packs = 0;
  const char *folder;
  ABX__TRY(copy_packs(self, &packs));
  for (size_t i = 0; (folder = abx__odb_folder(self->copy->from->odb, i)); i++)
    for (unsigned first = 0; first < ABX__COUNT(self->fans); first++)
      ABX__TRY(copy_fan(self, folder, (uint8_t)first));
  return copy_packs(self, &packs);
}

static int place_new_pack(object_copy *self) {
  abx__git_copy *copy = self->copy;
  char file[MAX_FILE_NAME];
  abx__buf index = {0};
  abx__oid name = {0};
  int rc = abx__git_pack_finish(&copy->pack, &index, &name, copy->error);
  const char *hex = ABX__OID_TEXT(&name, copy->id_size);
  /* Its own prefix, since git may have made the very same pack. */
  snprintf(file, sizeof file, "agentbox-%s.pack", hex);
  if (rc == 0) rc = abx__copier_file(copy->copier, self->packs, file, copy->pack.path);
  snprintf(file, sizeof file, "agentbox-%s.idx", hex);
  if (rc == 0) rc = abx__copier_text(copy->copier, self->packs, file, &index);
  if (rc == 0) rc = mark_as_promisor(self, "agentbox", &name);
  abx__buf_free(&index);
  return rc;
}

int abx__git_copy_objects(abx__git_copy *copy) {
  object_copy self = {.copy = copy};
  ABX__TRY(abx__copier_folder(copy->copier, copy->folder, "objects", &self.objects));
  ABX__TRY(abx__copier_folder(copy->copier, self.objects, "info", NULL));
  ABX__TRY(abx__copier_folder(copy->copier, self.objects, "pack", &self.packs));
  ABX__TRY(visit_all(&self));
  return copy->pack.started ? place_new_pack(&self) : 0;
}
