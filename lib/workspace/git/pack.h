/* Declares sets of git objects, and pack files. libgit2's pack builder compresses every object
 * again, which takes minutes for a large history; this one can copy an entry from another pack as
 * it is. */
#pragma once

#include "workspace/git/repository.h"

enum { ABX__OID_ABSENT, ABX__OID_WANTED, ABX__OID_COPIED, ABX__OID_PACKED };

typedef struct abx__oid_slot {
  git_oid id;
  uint8_t state;
} abx__oid_slot;

/* Zero it to start. */
typedef struct abx__oid_set {
  abx__oid_slot *slots;
  size_t count, capacity;
} abx__oid_set;

/* 1 if it is new, and then wanted; 0 if it was there; or an error. */
int abx__oid_add(abx__oid_set *set, const git_oid *id, abx__error *error);
/* NULL if it is not there. Valid until the next addition. */
abx__oid_slot *abx__oid_find(const abx__oid_set *set, const git_oid *id);
void abx__oid_set_free(abx__oid_set *set);

/* An object in a pack. */
typedef struct abx__packed {
  abx__oid id;
  uint32_t crc;
  uint64_t offset;
} abx__packed;
/* For qsort() and bsearch(). */
int abx__packed_by_offset(const void *a, const void *b);

/* Appends the abx__packed that a version 2 index lists, in the order of their ids. */
int abx__git_index_parse(abx__cur file, size_t id_size, abx__buf *out, abx__error *error);

/* Zero it and set `path`, a scratch file, and `id_size`. */
typedef struct abx__git_pack {
  char path[PATH_MAX];
  size_t id_size;
  bool started;
  int fd;
  uint64_t size;
  abx__buf pending, objects;
} abx__git_pack;

/* Begins an entry, whose deflated bytes follow. A delta has the `base` that it applies to. */
int abx__git_pack_begin(abx__git_pack *pack, const abx__oid *id, int type, uint64_t size,
                        const abx__oid *base, abx__error *error);
int abx__git_pack_write(void *pack, const void *data, size_t len, abx__error *error);
int abx__git_pack_add(abx__git_pack *pack, const abx__oid *id, int type, const void *data,
                      size_t len, abx__error *error);
/* Completes the file, and gives its index and the id in its name. */
int abx__git_pack_finish(abx__git_pack *pack, abx__buf *index, abx__oid *name, abx__error *error);
void abx__git_pack_free(abx__git_pack *pack);
