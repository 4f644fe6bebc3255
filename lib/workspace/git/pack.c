/* Keeps sets of git object ids, and reads and writes git's pack files. */
#include "workspace/git/pack.h"

#include <fcntl.h>
#include <mbedtls/md.h>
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

int abx__git_index_parse(abx__cur index, abx__buf *out, abx__error *error) {
  bool known = abx__cur_u32(&index) == index_magic && abx__cur_u32(&index) == 2;
  abx__cur_take(&index, 4 * (FANOUT - 1));
  size_t count = abx__cur_u32(&index);
  abx__cur ids = abx__cur_sub(&index, count * ABX__OID_SIZE);
  abx__cur_take(&index, count * 4);
  abx__cur offsets = abx__cur_sub(&index, count * 4);
  for (size_t i = 0; known && !index.bad && i < count; i++) {
    abx__packed object = {.offset = abx__cur_u32(&offsets)};
    memcpy(object.id.id, abx__cur_take(&ids, ABX__OID_SIZE), ABX__OID_SIZE);
    if (object.offset & large_offset) {
      abx__cur large = index;
      abx__cur_take(&large, 8 * (object.offset - large_offset));
      object.offset = abx__cur_u64(&large);
      index.bad = large.bad;
    }
    abx__buf_add(out, &object, sizeof object);
  }
  if (!known || index.bad) return abx__fail(error, ABX_EPROTO, "a pack's index cannot be read");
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

int abx__git_pack_begin(abx__git_pack *pack, const git_oid *id, int type, uint64_t size,
                        const git_oid *base, abx__error *error) {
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
  return base ? abx__git_pack_write(pack, base->id, ABX__OID_SIZE, error) : 0;
}

int abx__git_pack_add(abx__git_pack *pack, const git_oid *id, int type, const void *data,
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

static int add_to_sum(void *sum, const void *data, size_t len, abx__error *error) {
  return mbedtls_md_update(sum, data, len) ? abx__fail_memory(error) : 0;
}

static int checksum(const abx__content *content, git_oid *out, abx__error *error) {
  mbedtls_md_context_t sum;
  mbedtls_md_init(&sum);
  int rc = mbedtls_md_setup(&sum, mbedtls_md_info_from_type(MBEDTLS_MD_SHA1), 0) ||
                   mbedtls_md_starts(&sum)
               ? abx__fail_memory(error)
               : abx__content_stream(content, add_to_sum, &sum, error);
  if (rc == 0 && mbedtls_md_finish(&sum, out->id)) rc = abx__fail_memory(error);
  mbedtls_md_free(&sum);
  return rc;
}

static int compare_ids(const void *a, const void *b) {
  return git_oid_cmp(&((const abx__packed *)a)->id, &((const abx__packed *)b)->id);
}

static void write_index(abx__packed *objects, size_t count, abx__buf *out) {
  qsort(objects, count, sizeof *objects, compare_ids);
  abx__buf_u32(out, index_magic);
  abx__buf_u32(out, 2);
  for (uint32_t first = 0, below = 0; first < FANOUT; first++) {
    while (below < count && objects[below].id.id[0] <= first) below++;
    abx__buf_u32(out, below);
  }
  for (size_t i = 0; i < count; i++) abx__buf_add(out, objects[i].id.id, ABX__OID_SIZE);
  for (size_t i = 0; i < count; i++) abx__buf_u32(out, objects[i].crc);
  for (uint32_t i = 0, large = large_offset; i < count; i++)
    abx__buf_u32(out, objects[i].offset < large_offset ? (uint32_t)objects[i].offset : large++);
  for (size_t i = 0; i < count; i++)
    if (objects[i].offset >= large_offset) abx__buf_u64(out, objects[i].offset);
}

int abx__git_pack_finish(abx__git_pack *pack, abx__buf *index, git_oid *name, abx__error *error) {
  size_t count = pack->objects.len / sizeof(abx__packed);
  uint32_t stored_count = __builtin_bswap32((uint32_t)count);
  ABX__TRY(flush(pack, error));
  if (pwrite(pack->fd, &stored_count, 4, COUNT_OFFSET) != 4)
    return abx__fail_errno(error, "cannot write the box's history");
  abx__content content = abx__content_of_fd(0, pack->fd, 0, pack->size);
  ABX__TRY(checksum(&content, name, error));
  abx__buf_add(&pack->pending, name->id, ABX__OID_SIZE);
  ABX__TRY(flush(pack, error));

  git_oid sum;
  write_index((void *)pack->objects.data, count, index);
  abx__buf_add(index, name->id, ABX__OID_SIZE);
  content = abx__content_of_bytes(0, index->data, index->len);
  ABX__TRY(checksum(&content, &sum, error));
  abx__buf_add(index, sum.id, ABX__OID_SIZE);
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
