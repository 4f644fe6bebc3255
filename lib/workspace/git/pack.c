/* Keeps sets of git object ids, and reads and writes git's pack files. */
#include "workspace/git/pack.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
#define ZLIB_CONST
#include <zlib.h>

#include "workspace/file/content.h"

enum { PIECE_SIZE = 128 * 1024, FANOUT = 256, COUNT_OFFSET = 8 };
static const uint32_t index_magic = 0xff744f63, large_offset = 0x80000000;

static abx__oid_slot *slot_for(const abx__oid_set *set, const git_oid *id) {
  size_t at;
  memcpy(&at, id->id, sizeof at);
  for (;; at++) {
    abx__oid_slot *slot = &set->slots[at & (set->capacity - 1)];
    if (slot->state == ABX__OID_ABSENT || memcmp(slot->id.id, id->id, ABX__OID_SIZE) == 0)
      return slot;
  }
}

abx__oid_slot *abx__oid_find(const abx__oid_set *set, const git_oid *id) {
  abx__oid_slot *slot = set->count ? slot_for(set, id) : NULL;
  return slot && slot->state != ABX__OID_ABSENT ? slot : NULL;
}

int abx__oid_add(abx__oid_set *set, const git_oid *id, abx__error *error) {
  if (abx__oid_find(set, id)) return 0;
  if (2 * set->count >= set->capacity) {
    abx__oid_set grown = {.count = set->count,
                          .capacity = set->capacity ? 4 * set->capacity : 1024};
    if (!(grown.slots = calloc(grown.capacity, sizeof *grown.slots)))
      return abx__fail_memory(error);
    for (size_t i = 0; i < set->capacity; i++)
      if (set->slots[i].state) *slot_for(&grown, &set->slots[i].id) = set->slots[i];
    free(set->slots);
    *set = grown;
  }
  *slot_for(set, id) = (abx__oid_slot){*id, ABX__OID_WANTED};
  set->count++;
  return 1;
}

void abx__oid_set_free(abx__oid_set *set) {
  free(set->slots);
  *set = (abx__oid_set){0};
}

int abx__packed_by_offset(const void *a, const void *b) {
  uint64_t left = ((const abx__packed *)a)->offset, right = ((const abx__packed *)b)->offset;
  return (left > right) - (left < right);
}

int abx__git_index_parse(abx__cur file, size_t id_size, abx__buf *out, abx__error *error) {
  abx__pack_index index;
  bool whole = abx__pack_index_parse(file, id_size, &index);
  for (size_t i = 0; whole && i < index.count; i++) {
    abx__packed object = {.id = abx__oid_of(index.ids.at + i * id_size, id_size),
                          .offset = abx__pack_index_offset(&index, i)};
    abx__buf_add(out, &object, sizeof object);
    whole = object.offset != 0;
  }
  if (!whole) return abx__fail(error, ABX_EPROTO, "a pack's index cannot be read");
  return out->bad ? abx__fail_memory(error) : 0;
}

static int flush(abx__git_pack *pack, abx__error *error) {
  if (pack->pending.bad || pack->objects.bad) return abx__fail_memory(error);
  if (abx__write_all(pack->fd, pack->pending.data, pack->pending.len) < 0)
    return abx__fail_errno(error, "cannot write the box's history");
  abx__buf_clear(&pack->pending);
  return 0;
}

int abx__git_pack_write(void *pack, const void *data, size_t len, abx__error *error) {
  abx__git_pack *self = pack;
  abx__packed *last = (void *)(self->objects.data + self->objects.len - sizeof *last);
  last->crc = (uint32_t)crc32_z(last->crc, data, len);
  abx__buf_add(&self->pending, data, len);
  self->size += len;
  return self->pending.len >= PIECE_SIZE ? flush(self, error) : 0;
}

int abx__git_pack_begin(abx__git_pack *pack, const abx__oid *id, int type, uint64_t size,
                        const abx__oid *base, abx__error *error) {
  if (!pack->started) {
    if ((pack->fd = open(pack->path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600)) < 0)
      return abx__fail_errno(error, "cannot write the box's history");
    pack->started = true;
    abx__buf_add(&pack->pending, "PACK\0\0\0\2\0\0\0", pack->size = COUNT_OFFSET + 4);
  }
  abx__packed object = {.id = *id, .offset = pack->size};
  abx__buf_add(&pack->objects, &object, sizeof object);
  if (pack->objects.bad) return abx__fail_memory(error);
  uint8_t head[16] = {(uint8_t)((unsigned)(base ? GIT_OBJECT_REF_DELTA : type) << 4 | (size & 15))};
  size_t len = 1;
  for (size >>= 4; size; size >>= 7) {
    head[len - 1] |= 0x80;
    head[len++] = size & 0x7f;
  }
  ABX__TRY(abx__git_pack_write(pack, head, len, error));
  return base ? abx__git_pack_write(pack, base->bytes, pack->id_size, error) : 0;
}

int abx__git_pack_add(abx__git_pack *pack, const abx__oid *id, int type, const void *data,
                      size_t len, abx__error *error) {
  ABX__TRY(abx__git_pack_begin(pack, id, type, len, NULL, error));
  uLongf size = compressBound(len);
  uint8_t *deflated = malloc(size);
  int rc = deflated && compress2(deflated, &size, data, len, Z_BEST_SPEED) == Z_OK
               ? abx__git_pack_write(pack, deflated, size, error)
               : abx__fail_memory(error);
  free(deflated);
  return rc;
}

static int compare_ids(const void *a, const void *b) {
  return memcmp(((const abx__packed *)a)->id.bytes, ((const abx__packed *)b)->id.bytes,
                ABX__MAX_OID_SIZE);
}

static void write_index(abx__packed *objects, size_t count, size_t id_size, abx__buf *out) {
  qsort(objects, count, sizeof *objects, compare_ids);
  abx__buf_u32(out, index_magic);
  abx__buf_u32(out, 2);
  for (uint32_t first = 0, below = 0; first < FANOUT; first++) {
    while (below < count && objects[below].id.bytes[0] <= first) below++;
    abx__buf_u32(out, below);
  }
  for (size_t i = 0; i < count; i++) abx__buf_add(out, objects[i].id.bytes, id_size);
  for (size_t i = 0; i < count; i++) abx__buf_u32(out, objects[i].crc);
  for (uint32_t i = 0, large = large_offset; i < count; i++)
    abx__buf_u32(out, objects[i].offset < large_offset ? (uint32_t)objects[i].offset : large++);
  for (size_t i = 0; i < count; i++)
    if (objects[i].offset >= large_offset) abx__buf_u64(out, objects[i].offset);
}

int abx__git_pack_finish(abx__git_pack *pack, abx__buf *index, abx__oid *name, abx__error *error) {
  size_t count = pack->objects.len / sizeof(abx__packed);
  uint32_t stored_count = __builtin_bswap32((uint32_t)count);
  ABX__TRY(flush(pack, error));
  if (pwrite(pack->fd, &stored_count, 4, COUNT_OFFSET) != 4)
    return abx__fail_errno(error, "cannot write the box's history");
  abx__content content = abx__content_of_fd(0, pack->fd, 0, pack->size);
  ABX__TRY(abx__oid_hash(pack->id_size, GIT_OBJECT_ANY, &content, name, error));
  abx__buf_add(&pack->pending, name->bytes, pack->id_size);
  ABX__TRY(flush(pack, error));

  abx__oid sum;
  write_index((void *)pack->objects.data, count, pack->id_size, index);
  abx__buf_add(index, name->bytes, pack->id_size);
  ABX__TRY(abx__oid_hash_bytes(pack->id_size, GIT_OBJECT_ANY, index, &sum, error));
  abx__buf_add(index, sum.bytes, pack->id_size);
  return index->bad ? abx__fail_memory(error) : 0;
}

void abx__git_pack_free(abx__git_pack *pack) {
  if (pack->started) {
    close(pack->fd);
    unlink(pack->path);
  }
  abx__buf_free(&pack->pending);
  abx__buf_free(&pack->objects);
}
