/* Copies the wanted objects and no others: a stash or a forgotten `git add` may hold a file that
 * was left out. A loose object, or a pack with nothing else in it, goes as it is. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/text.h"
#include "workspace/copy_in/git_copy.h"

enum { MAX_ALTERNATE_DEPTH = 5, MAX_ENTRY_HEAD = 40 };

typedef struct object_copy {
  abx__git_copy *copy;
  uint32_t objects, packs, fans[256]; /* inodes */
  abx__oid_set pack_names;
} object_copy;

typedef struct source_pack {
  int fd;
  abx__packed *objects; /* by offset */
  size_t count;
  uint64_t end;
} source_pack;

static int pack_anew(abx__git_copy *copy, const git_oid *id) {
  git_odb_object *object;
  ABX__TRY(
      abx__git_check(git_odb_read(&object, copy->odb, id), "cannot read the history", copy->error));
  int rc = abx__git_pack_add(&copy->pack, id, git_odb_object_type(object),
                             git_odb_object_data(object), git_odb_object_size(object), copy->error);
  git_odb_object_free(object);
  return rc;
}

static bool read_base(const source_pack *source, size_t i, int type, abx__cur *head,
                      git_oid *base) {
  if (type == GIT_OBJECT_REF_DELTA) {
    const uint8_t *id = abx__cur_take(head, ABX__OID_SIZE);
    return id && memcpy(base->id, id, ABX__OID_SIZE);
  }
  uint8_t byte = abx__cur_u8(head);
  uint64_t back = byte & 0x7fU;
  while (byte & 0x80) back = (back + 1) << 7 | ((byte = abx__cur_u8(head)) & 0x7fU);
  abx__packed key = {.offset = source->objects[i].offset - back};
  const abx__packed *found = bsearch(&key, source->objects, i, sizeof key, abx__packed_by_offset);
  if (found) *base = found->id;
  return found != NULL;
}

/* A delta stays one only if its base is in the new pack already. */
static int repack_entry(abx__git_copy *copy, const source_pack *source, size_t i) {
  const abx__packed *object = &source->objects[i];
  uint64_t end = i + 1 < source->count ? object[1].offset : source->end;
  uint8_t bytes[MAX_ENTRY_HEAD];
  ssize_t got = pread(source->fd, bytes, sizeof bytes, (off_t)object->offset);
  abx__cur head = abx__cur_of(bytes, got < 0 ? 0 : (size_t)got);
  uint8_t byte = abx__cur_u8(&head);
  int type = byte >> 4 & 7;
  uint64_t size = byte & 15U;
  for (unsigned shift = 4; byte & 0x80 && shift < 64; shift += 7)
    size |= (uint64_t)((byte = abx__cur_u8(&head)) & 0x7f) << shift;

  git_oid base;
  bool is_delta = type >= GIT_OBJECT_OFS_DELTA;
  const abx__oid_slot *slot = is_delta && read_base(source, i, type, &head, &base)
                                  ? abx__oid_find(&copy->wanted, &base)
                                  : NULL;
  uint64_t start = object->offset + (size_t)(head.at - bytes);
  if (head.bad || start > end || (is_delta && !(slot && slot->state == ABX__OID_PACKED)))
    return pack_anew(copy, &object->id);
  ABX__TRY(abx__git_pack_begin(&copy->pack, &object->id, type, size, is_delta ? &base : NULL,
                               copy->error));
  abx__content deflated = abx__content_of_fd(0, source->fd, start, end - start);
  return abx__content_stream(&deflated, abx__git_pack_write, &copy->pack, copy->error);
}

static int repack(abx__git_copy *copy, const char *stem, abx__packed *objects, size_t count) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, copy->error, "%s.pack", stem));
  source_pack source = {open(path, O_RDONLY | O_CLOEXEC), objects, count};
  if (source.fd < 0) return abx__fail_errno(copy->error, "cannot read %s", ABX__SHOWN(path));
  source.end = (uint64_t)lseek(source.fd, 0, SEEK_END) - ABX__OID_SIZE;
  qsort(objects, count, sizeof *objects, abx__packed_by_offset);
  int rc = 0;
  for (size_t i = 0; rc == 0 && i < count; i++) {
    abx__oid_slot *slot = abx__oid_find(&copy->wanted, &objects[i].id);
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
static int mark_as_promisor(object_copy *self, const char *start, const git_oid *name) {
  char file[64], hex[ABX__OID_HEX_SIZE];
  if (!self->copy->promisor) return 0;
  snprintf(file, sizeof file, "%s-%s.promisor", start, git_oid_tostr(hex, sizeof hex, name));
  return abx__copier_text(self->copy->copier, self->packs, file, &(abx__buf){0});
}

static int copy_pack_files(object_copy *self, const char *stem, const git_oid *name) {
  static const char *const endings[] = {"pack", "idx"};
  abx__git_copy *copy = self->copy;
  for (size_t i = 0; i < ABX__COUNT(endings); i++) {
    char path[PATH_MAX], file[64], hex[ABX__OID_HEX_SIZE];
    ABX__TRY(abx__path(path, copy->error, "%s.%s", stem, endings[i]));
    snprintf(file, sizeof file, "pack-%s.%s", git_oid_tostr(hex, sizeof hex, name), endings[i]);
    ABX__TRY(abx__copier_file(copy->copier, self->packs, file, path));
  }
  return mark_as_promisor(self, "pack", name);
}

static int sort_out_pack(object_copy *self, const char *stem, const git_oid *name,
                         abx__packed *objects, size_t count) {
  abx__git_copy *copy = self->copy;
  size_t wanted = 0, needed = 0;
  for (size_t i = 0; i < count; i++) {
    const abx__oid_slot *slot = abx__oid_find(&copy->wanted, &objects[i].id);
    wanted += slot != NULL;
    needed += slot && slot->state == ABX__OID_WANTED;
  }
  if (!needed) return 0;
  if (wanted < count) return repack(copy, stem, objects, count);
  for (size_t i = 0; i < count; i++) {
    abx__oid_slot *slot = abx__oid_find(&copy->wanted, &objects[i].id);
    if (slot->state == ABX__OID_WANTED) slot->state = ABX__OID_COPIED;
  }
  return copy_pack_files(self, stem, name);
}

static int copy_pack(object_copy *self, const char *stem, const git_oid *name) {
  abx__error *error = self->copy->error;
  char path[PATH_MAX];
  abx__buf index = {0}, objects = {0};
  int rc = abx__path(path, error, "%s.idx", stem);
  if (rc == 0) rc = abx__read_file(path, &index, error);
  if (rc == 0) rc = abx__git_index_parse(abx__cur_of(index.data, index.len), &objects, error);
  abx__buf_free(&index);
  if (rc == 0)
    rc = sort_out_pack(self, stem, name, (void *)objects.data, objects.len / sizeof(abx__packed));
  abx__buf_free(&objects);
  return rc;
}

static int visit_pack(object_copy *self, const char *folder, const char *name) {
  char stem[PATH_MAX];
  git_oid id;
  const char *hex = strrchr(name, '-');
  if (name[0] == '.' || !abx__ends_with(name, ".idx") || !hex ||
      strlen(hex + 1) != strlen(".idx") + 2 * ABX__OID_SIZE ||
      !abx__unhex(id.id, hex + 1, ABX__OID_SIZE))
    return 0;
  int is_new = abx__oid_add(&self->pack_names, &id, self->copy->error);
  if (is_new <= 0) return is_new;
  ABX__TRY(abx__path(stem, self->copy->error, "%s/%.*s", folder,
                     (int)(strlen(name) - strlen(".idx")), name));
  return copy_pack(self, stem, &id);
}

static int visit_loose(object_copy *self, const char *folder, const char *name) {
  abx__git_copy *copy = self->copy;
  const char *fan = folder + strlen(folder) - 2;
  char path[PATH_MAX];
  git_oid id;
  if (strlen(name) != 2 * ABX__OID_SIZE - 2 || !abx__unhex(id.id, fan, 1) ||
      !abx__unhex(id.id + 1, name, ABX__OID_SIZE - 1))
    return 0;
  abx__oid_slot *slot = abx__oid_find(&copy->wanted, &id);
  if (!slot || slot->state != ABX__OID_WANTED) return 0;
  slot->state = ABX__OID_COPIED;
  uint32_t *parent = &self->fans[id.id[0]];
  if (!*parent) ABX__TRY(abx__copier_folder(copy->copier, self->objects, fan, parent));
  ABX__TRY(abx__path(path, copy->error, "%s/%s", folder, name));
  return abx__copier_file(copy->copier, *parent, name, path);
}

static int each_name(object_copy *self, const char *objects, const char *inner,
                     int (*visit)(object_copy *self, const char *folder, const char *name)) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, self->copy->error, "%s/%s", objects, inner));
  DIR *folder = opendir(path);
  if (!folder) {
    abx__error cause;
    int rc = abx__fail_errno(&cause, "cannot read %s", ABX__SHOWN(path));
    return rc == ABX_ENOENT ? 0 : abx__fail(self->copy->error, rc, "%s", cause.text);
  }
  int rc = 0;
  for (struct dirent *entry; rc == 0 && (entry = readdir(folder));)
    rc = visit(self, path, entry->d_name);
  closedir(folder);
  return rc;
}

/* An objects folder, and those that it borrows from. */
static int visit_objects(object_copy *self, const char *objects, int depth) {
  char path[PATH_MAX], fan[3];
  ABX__TRY(each_name(self, objects, "pack", visit_pack));
  for (unsigned i = 0; i < ABX__COUNT(self->fans); i++) {
    abx__hex(fan, &(uint8_t){(uint8_t)i}, 1);
    ABX__TRY(each_name(self, objects, fan, visit_loose));
  }
  ABX__TRY(abx__path(path, self->copy->error, "%s/info/alternates", objects));
  abx__buf lines = {0};
  int rc = 0;
  if (depth < MAX_ALTERNATE_DEPTH && abx__read_file(path, &lines, NULL) == 0 && lines.len) {
    char *rest, *line = strtok_r((char *)lines.data, "\r\n", &rest);
    for (; rc == 0 && line; line = strtok_r(NULL, "\r\n", &rest)) {
      rc = abx__path(path, self->copy->error, "%s/%s", *line == '/' ? "" : objects, line);
      if (rc == 0 && *line != '#') rc = visit_objects(self, path, depth + 1);
    }
  }
  abx__buf_free(&lines);
  return rc;
}

static int visit_all(object_copy *self) {
  char path[PATH_MAX];
  int rc = abx__path(path, self->copy->error, "%sobjects",
                     git_repository_commondir(self->copy->from->git));
  if (rc == 0) rc = visit_objects(self, path, 0);
  abx__oid_set_free(&self->pack_names);
  return rc;
}

static int place_new_pack(object_copy *self) {
  abx__git_copy *copy = self->copy;
  char file[64], hex[ABX__OID_HEX_SIZE];
  abx__buf index = {0};
  git_oid name = {0};
  int rc = abx__git_pack_finish(&copy->pack, &index, &name, copy->error);
  /* Its own prefix, since git may have made the very same pack. */
  snprintf(file, sizeof file, "agentbox-%s.pack", git_oid_tostr(hex, sizeof hex, &name));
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
