/* Finds objects in packs and loose files, and resolves chains of deltas. */
#include "workspace/git/odb.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#define ZLIB_CONST
#include <zlib.h>

#include "core/fs.h"
#include "core/text.h"
#include "workspace/git/pack.h"

enum {
  MAX_ALTERNATE_DEPTH = 5, /* as for git */
  MAX_CHAIN = 10000,       /* git makes none longer than 4,095 */
  CACHE_SLOTS = 8191,
  CACHE_BYTES = 32 << 20,
};
static const size_t max_base_size = (size_t)4 << 30;

/* A delta's base is most often an object that was read just before. */
typedef struct cached {
  const uint8_t *entry; /* in its pack */
  git_object_t type;
  uint8_t *data;
  size_t len;
} cached;

struct abx__odb {
  size_t id_size;
  abx__buf folders, packs; /* of char *; of abx__odb_pack */
  cached cache[CACHE_SLOTS];
  size_t cached_bytes, next_evicted;
};

abx__odb *abx__odb_new(size_t id_size) {
  abx__odb *odb = calloc(1, sizeof *odb);
  if (odb) odb->id_size = id_size;
  return odb;
}

size_t abx__odb_id_size(const abx__odb *odb) { return odb->id_size; }

const char *abx__odb_folder(const abx__odb *odb, size_t position) {
  char *const *folders = (void *)odb->folders.data;
  return position < odb->folders.len / sizeof *folders ? folders[position] : NULL;
}

const abx__odb_pack *abx__odb_pack_at(const abx__odb *odb, size_t position) {
  const abx__odb_pack *packs = (void *)odb->packs.data;
  return position < odb->packs.len / sizeof *packs ? &packs[position] : NULL;
}

/* ---- Files ----------------------------------------------------------------------------------- */

/* Git replaces and deletes these files, but never shortens one. */
static int map_file(const char *stem, const char *ending, abx__cur *out, abx__error *error) {
  char path[PATH_MAX];
  struct stat status;
  ABX__TRY(abx__path(path, error, "%s%s", stem, ending));
  int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC), rc = 0;
  void *bytes = MAP_FAILED;
  if (fd >= 0 && fstat(fd, &status) == 0)
    bytes = status.st_size ? mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0) : 0;
  if (bytes == MAP_FAILED)
    rc = abx__fail_errno(error, "cannot read %s", ABX__SHOWN(path));
  else
    *out = abx__cur_of(bytes, (size_t)status.st_size);
  abx__close(&fd);
  return rc;
}

static void unmap(abx__cur bytes) {
  if (bytes.left) munmap((void *)bytes.at, bytes.left);
}

static void free_pack(const abx__odb_pack *pack) {
  free(pack->stem);
  unmap(pack->bytes);
  unmap(pack->index_bytes);
}

static int add_pack(abx__odb *odb, const char *folder, const char *name, abx__error *error) {
  abx__odb_pack pack = {0};
  const char *dash = strrchr(name, '-');
  if (name[0] == '.' || !abx__ends_with(name, ".idx") || !dash ||
      !abx__oid_parse(dash + 1, odb->id_size, &pack.name))
    return 0;
  const abx__odb_pack *known;
  for (size_t i = 0; (known = abx__odb_pack_at(odb, i)); i++)
    if (abx__oid_equal(&known->name, &pack.name)) return 0;
  pack.stem = abx__format("%s/%.*s", folder, (int)(strlen(name) - strlen(".idx")), name);
  int rc =
      pack.stem ? map_file(pack.stem, ".idx", &pack.index_bytes, error) : abx__fail_memory(error);
  if (rc == 0) rc = map_file(pack.stem, ".pack", &pack.bytes, error);
  if (rc == 0 && !abx__pack_index_parse(pack.index_bytes, odb->id_size, &pack.index))
    rc = abx__fail(error, ABX_EPROTO, "the index of the pack %s cannot be read", ABX__SHOWN(name));
  if (rc == 0) abx__buf_add(&odb->packs, &pack, sizeof pack);
  if (rc == 0 && odb->packs.bad) rc = abx__fail_memory(error);
  if (rc < 0) free_pack(&pack);
  return rc == ABX_ENOENT ? 0 : rc;
}

static int add_packs(abx__odb *odb, const char *objects, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/pack", objects));
  DIR *folder = opendir(path);
  int rc = folder ? 0 : abx__fail_errno(error, "cannot read %s", ABX__SHOWN(path));
  if (!folder) return rc == ABX_ENOENT ? 0 : rc;
  for (const struct dirent *entry; rc == 0 && (entry = readdir(folder));)
    rc = add_pack(odb, path, entry->d_name, error);
  closedir(folder);
  return rc;
}

int abx__odb_refresh(abx__odb *odb, abx__error *error) {
  const char *folder;
  for (size_t i = 0; (folder = abx__odb_folder(odb, i)); i++)
    ABX__TRY(add_packs(odb, folder, error));
  return 0;
}

static int add_folder(abx__odb *odb, const char *given, int depth, abx__error *error) {
  char path[PATH_MAX];
  const char *known;
  if (!realpath(given, path)) return 0;
  for (size_t i = 0; (known = abx__odb_folder(odb, i)); i++)
    if (strcmp(known, path) == 0) return 0;
  char *folder = strdup(path);
  if (folder) abx__buf_add(&odb->folders, (void *)&folder, sizeof folder);
  if (!folder || odb->folders.bad) {
    free(folder);
    return abx__fail_memory(error);
  }
  ABX__TRY(abx__path(path, error, "%s/info/alternates", folder));
  abx__buf lines = {0};
  int rc = 0;
  if (depth <= MAX_ALTERNATE_DEPTH && abx__read_file(path, &lines, NULL) == 0 && lines.len) {
    char *rest, *line = strtok_r((char *)lines.data, "\r\n", &rest);
    for (; rc == 0 && line; line = strtok_r(NULL, "\r\n", &rest)) {
      rc = abx__path(path, error, "%s/%s", *line == '/' ? "" : folder, line);
      if (rc == 0 && *line != '#') rc = add_folder(odb, path, depth + 1, error);
    }
  }
  abx__buf_free(&lines);
  return rc;
}

int abx__odb_add_folder(abx__odb *odb, const char *folder, abx__error *error) {
  return add_folder(odb, folder, 0, error);
}

void abx__odb_free(abx__odb *odb) {
  if (!odb) return;
  for (size_t i = 0; abx__odb_folder(odb, i); i++) free((char *)abx__odb_folder(odb, i));
  for (size_t i = 0; abx__odb_pack_at(odb, i); i++) free_pack(abx__odb_pack_at(odb, i));
  for (size_t i = 0; odb->cached_bytes && i < CACHE_SLOTS; i++) free(odb->cache[i].data);
  abx__buf_free(&odb->folders);
  abx__buf_free(&odb->packs);
  free(odb);
}

/* ---- Packed objects -------------------------------------------------------------------------- */

static cached *slot_for(abx__odb *odb, const uint8_t *entry) {
  return &odb->cache[(uintptr_t)entry % CACHE_SLOTS];
}

static void evict(abx__odb *odb, cached *slot) {
  odb->cached_bytes -= slot->len;
  free(slot->data);
  *slot = (cached){0};
}

static void remember(abx__odb *odb, const uint8_t *entry, git_object_t type, const abx__buf *data) {
  if (!data->len || data->len > CACHE_BYTES / 4) return;
  cached *slot = slot_for(odb, entry);
  evict(odb, slot);
  while (odb->cached_bytes + data->len > CACHE_BYTES)
    evict(odb, &odb->cache[odb->next_evicted++ % CACHE_SLOTS]);
  if (!(slot->data = malloc(data->len))) return;
  *slot = (cached){entry, type, memcpy(slot->data, data->data, data->len), data->len};
  odb->cached_bytes += data->len;
}

static int fail_damaged(const abx__odb_pack *pack, abx__error *error) {
  return abx__fail(error, ABX_EPROTO, "the pack %s is damaged", ABX__SHOWN(pack->stem));
}

typedef struct chain_link {
  const uint8_t *entry;
  abx__cur deflated;
  uint64_t size;
} chain_link;

/* Appends the deltas that lead down from `offset`, and reads their base. Returns its type. */
static int read_base(abx__odb *odb, const abx__odb_pack *pack, uint64_t offset, abx__buf *chain,
                     size_t max, abx__buf *base, abx__error *error) {
  for (abx__pack_entry head;; offset = head.base) {
    abx__cur bytes = pack->bytes;
    abx__cur_take(&bytes, (size_t)offset);
    const uint8_t *entry = bytes.at;
    const cached *slot = slot_for(odb, entry);
    if (slot->entry == entry) {
      abx__buf_add(base, slot->data, slot->len);
      return base->bad ? abx__fail_memory(error) : (int)slot->type;
    }
    if (!abx__pack_entry_parse(&bytes, offset, &pack->index, &head) || chain->bad)
      return fail_damaged(pack, error);
    if (head.base) {
      abx__buf_add(chain, &(chain_link){entry, bytes, head.size}, sizeof(chain_link));
      continue;
    }
    if (!chain->len) base->max = max;
    ABX__TRY(abx__unpack_deflated(bytes, head.size, base, error));
    remember(odb, entry, head.type, base);
    return head.type;
  }
}

static int read_packed(abx__odb *odb, const abx__odb_pack *pack, uint64_t offset, abx__buf *out,
                       abx__error *error) {
  size_t max = out->max ? out->max : ABX__BUF_DEFAULT_MAX;
  abx__buf chain = {.max = MAX_CHAIN * sizeof(chain_link)}, delta = {.max = max_base_size};
  abx__buf_free(out);
  out->max = max_base_size;
  int type = read_base(odb, pack, offset, &chain, max, out, error), rc = type;
  const chain_link *links = (void *)chain.data;
  for (size_t i = chain.len / sizeof *links; rc >= 0 && i--;) {
    abx__buf next = {.max = i ? max_base_size : max};
    rc = abx__unpack_deflated(links[i].deflated, links[i].size, &delta, error);
    if (rc == 0)
      rc = abx__unpack_delta(abx__cur_of(out->data, out->len), abx__cur_of(delta.data, delta.len),
                             &next, error);
    if (rc == 0) remember(odb, links[i].entry, (git_object_t)type, &next);
    abx__buf_free(out);
    *out = next;
  }
  if (rc >= 0 && out->len > max) rc = abx__fail(error, ABX_ELIMIT, "a git object is too large");
  if (rc < 0) abx__buf_free(out);
  out->max = max;
  abx__buf_free(&chain);
  abx__buf_free(&delta);
  return rc < 0 ? rc : type;
}

/* ---- Searching ------------------------------------------------------------------------------- */

/* In a pack, or else in the file `path`. */
typedef struct location {
  const abx__odb_pack *pack;
  uint64_t offset;
  char path[PATH_MAX];
} location;

static bool find_packed(const abx__odb *odb, const abx__oid *id, location *out) {
  for (size_t i = 0; (out->pack = abx__odb_pack_at(odb, i)); i++)
    if ((out->offset = abx__pack_index_find(&out->pack->index, id->bytes))) return true;
  return false;
}

static int find(abx__odb *odb, const abx__oid *id, location *out, abx__error *error) {
  if (!abx__is_zero(id->bytes + odb->id_size, sizeof *id - odb->id_size))
    return abx__fail(error, ABX_ENOENT, "that id is of another hash");
  if (find_packed(odb, id, out)) return 0;
  const char *folder, *hex = ABX__OID_TEXT(id, odb->id_size);
  for (size_t i = 0; (folder = abx__odb_folder(odb, i)); i++) {
    ABX__TRY(abx__path(out->path, error, "%s/%.2s/%s", folder, hex, hex + 2));
    if (access(out->path, F_OK) == 0) return 0;
  }
  ABX__TRY(abx__odb_refresh(odb, error));
  return find_packed(odb, id, out) ? 0 : abx__fail(error, ABX_ENOENT, "git has no object %s", hex);
}

bool abx__odb_has(abx__odb *odb, const abx__oid *id) {
  location found;
  return find(odb, id, &found, NULL) == 0;
}

/* Sets `type` also if the object is too large. */
static int read_loose(const char *path, int *type, abx__buf *out, abx__error *error) {
  abx__cur file = {0};
  ABX__TRY(map_file(path, "", &file, error));
  int rc = abx__unpack_loose(file, type, out, error);
  unmap(file);
  return rc == ABX_EPROTO ? abx__fail(error, rc, "%s is damaged", ABX__SHOWN(path)) : rc;
}

int abx__odb_read(abx__odb *odb, const abx__oid *id, abx__buf *out, abx__error *error) {
  location found;
  ABX__TRY(find(odb, id, &found, error));
  if (found.pack) return read_packed(odb, found.pack, found.offset, out, error);
  int type = GIT_OBJECT_INVALID;
  ABX__TRY(read_loose(found.path, &type, out, error));
  return type;
}

int abx__odb_type(abx__odb *odb, const abx__oid *id, abx__error *error) {
  location found;
  abx__pack_entry head = {0};
  ABX__TRY(find(odb, id, &found, error));
  if (!found.pack) {
    abx__buf start = {.max = 1};
    int rc = read_loose(found.path, &head.type, &start, error);
    abx__buf_free(&start);
    return rc < 0 && rc != ABX_ELIMIT ? rc : head.type;
  }
  for (size_t depth = 0; depth < MAX_CHAIN; depth++, found.offset = head.base) {
    abx__cur bytes = found.pack->bytes;
    abx__cur_take(&bytes, (size_t)found.offset);
    if (!abx__pack_entry_parse(&bytes, found.offset, &found.pack->index, &head)) break;
    if (!head.base) return head.type;
  }
  return fail_damaged(found.pack, error);
}

static int find_beneath(abx__odb *odb, const char *path, abx__tree_entry *entry, abx__buf *bytes,
                        abx__error *error) {
  for (size_t len; (len = strcspn(path, "/")); path += len + (path[len] == '/')) {
    if (entry->type != GIT_OBJECT_TREE) return 0;
    ABX__TRY(abx__odb_read(odb, &entry->id, bytes, error));
    abx__cur tree = abx__cur_of(bytes->data, bytes->len);
    do {
      if (!abx__tree_next(&tree, odb->id_size, entry)) return 0;
    } while (strncmp(entry->name, path, len) != 0 || entry->name[len]);
  }
  return 1;
}

int abx__odb_find_path(abx__odb *odb, const abx__oid *commit, const char *path,
                       abx__tree_entry *out, abx__error *error) {
  abx__buf bytes = {0};
  int rc = abx__odb_read(odb, commit, &bytes, error);
  abx__cur text = abx__cur_of(bytes.data, bytes.len);
  *out = (abx__tree_entry){GIT_FILEMODE_TREE, GIT_OBJECT_TREE};
  if (rc >= 0)
    rc = abx__oid_take_header(&text, "tree ", odb->id_size, &out->id)
             ? find_beneath(odb, path, out, &bytes, error)
             : 0;
  out->name = NULL;
  abx__buf_free(&bytes);
  return rc == ABX_ENOENT ? 0 : rc;
}

int abx__odb_parents(abx__odb *odb, const abx__oid *commit, abx__buf *out, abx__error *error) {
  abx__buf bytes = {0};
  abx__oid id;
  int rc = abx__odb_read(odb, commit, &bytes, error);
  abx__cur text = abx__cur_of(bytes.data, bytes.len);
  if (rc == GIT_OBJECT_COMMIT && abx__oid_take_header(&text, "tree ", odb->id_size, &id))
    while (abx__oid_take_header(&text, "parent ", odb->id_size, &id))
      abx__buf_add(out, &id, sizeof id);
  abx__buf_free(&bytes);
  return out->bad ? abx__fail_memory(error) : rc < 0 && rc != ABX_ENOENT ? rc : 0;
}

bool abx__odb_leads_to(abx__odb *odb, const abx__oid *tip, const abx__oid *commit) {
  abx__oid_set met = {0};
  abx__buf queue = {0};
  bool found = false;
  abx__buf_add(&queue, tip, sizeof *tip);
  for (int rc = 0; rc >= 0 && !found && queue.len;) {
    abx__oid next = abx__oid_of(queue.data, sizeof next);
    abx__buf_consume(&queue, sizeof next);
    found = abx__oid_equal(&next, commit);
    if ((rc = abx__oid_add(&met, &next.key, NULL)) > 0)
      rc = abx__odb_parents(odb, &next, &queue, NULL);
  }
  abx__oid_set_free(&met);
  abx__buf_free(&queue);
  return found;
}

/* ---- Writing --------------------------------------------------------------------------------- */

typedef struct deflater {
  z_stream stream;
  int fd;
} deflater;

/* With NULL data it ends the stream. */
static int deflate_piece(void *user, const void *data, size_t len, abx__error *error) {
  deflater *self = user;
  uint8_t packed[16384];
  for (int status = Z_OK; data ? len > 0 : status != Z_STREAM_END;) {
    uInt given = self->stream.avail_in = (uInt)ABX__MIN(len, sizeof packed);
    self->stream.next_in = data;
    self->stream.next_out = packed;
    self->stream.avail_out = sizeof packed;
    if ((status = deflate(&self->stream, data ? Z_NO_FLUSH : Z_FINISH)) < 0)
      return abx__fail(error, ABX_ESYS, "cannot compress a git object");
    if (abx__write_all(self->fd, packed, sizeof packed - self->stream.avail_out) < 0)
      return abx__fail_errno(error, "cannot write a git object");
    if (data) data = self->stream.next_in;
    len -= given - self->stream.avail_in;
  }
  return 0;
}

static int write_loose(int fd, git_object_t type, const abx__content *content, abx__error *error) {
  char head[32];
  int len = snprintf(head, sizeof head, "%s %llu", abx__object_type_name(type),
                     (unsigned long long)content->size);
  deflater self = {.fd = fd};
  if (deflateInit(&self.stream, Z_BEST_SPEED) != Z_OK) return abx__fail_memory(error);
  int rc = deflate_piece(&self, head, (size_t)len + 1, error);
  if (rc == 0) rc = abx__content_stream(content, deflate_piece, &self, error);
  if (rc == 0) rc = deflate_piece(&self, NULL, 0, error);
  deflateEnd(&self.stream);
  return rc;
}

int abx__odb_write(abx__odb *odb, git_object_t type, const abx__content *content, abx__oid *id,
                   abx__error *error) {
  char path[PATH_MAX], draft[PATH_MAX];
  unsigned long long mark;
  ABX__TRY(abx__oid_hash(odb->id_size, type, content, id, error));
  if (abx__odb_has(odb, id)) return 0;
  const char *folder = abx__odb_folder(odb, 0), *hex = ABX__OID_TEXT(id, odb->id_size);
  if (!folder) return abx__fail(error, ABX_ENOENT, "git's folder of objects is gone");
  ABX__TRY(abx__random(&mark, sizeof mark, error));
  ABX__TRY(abx__path(path, error, "%s/%.2s", folder, hex));
  ABX__TRY(abx__make_folders(path, 0777, error));
  /* Git prunes what a crash leaves under such a name. */
  ABX__TRY(abx__path(draft, error, "%s/tmp_obj_%llx", path, mark));
  ABX__TRY(abx__path(path, error, "%s/%.2s/%s", folder, hex, hex + 2));
  int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
  if (fd < 0) return abx__fail_errno(error, "cannot write in %s", ABX__SHOWN(folder));
  int rc = write_loose(fd, type, content, error);
  if ((close(fd) != 0 && rc == 0) || (rc == 0 && rename(draft, path) != 0))
    rc = abx__fail_errno(error, "cannot write in %s", ABX__SHOWN(folder));
  if (rc < 0) unlink(draft);
  return rc;
}
