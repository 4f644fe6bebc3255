/* Finds a commit among a repository's new loose objects and packs. */
#include "guest/workspace/git_objects.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "workspace/path/index_paths.h"
#include "workspace/path/unpack.h"

/* Git makes no longer chain of deltas. */
enum { MAX_CHAIN = 4095 };

typedef struct pack {
  abx__cur index_file, bytes;
  abx__pack_index index;
} pack;

/* Empty for a file of the first copy. Git never shortens an object's file. */
static abx__cur map_new_file(const guest_objects *self, const char *path) {
  struct stat status;
  void *bytes = MAP_FAILED;
  int fd = openat(self->folder, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (fd >= 0 && fstat(fd, &status) == 0 && !guest_workspace_is_copy(self->workspace, &status))
    bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
  abx__close(&fd);
  return bytes == MAP_FAILED ? (abx__cur){0} : abx__cur_of(bytes, (size_t)status.st_size);
}

static void unmap(abx__cur file) {
  if (file.left) munmap((void *)file.at, file.left);
}

static void add_pack(guest_objects *self, const char *index_name) {
  char path[PATH_MAX];
  pack found = {0};
  int stem = (int)(strlen(index_name) - strlen(".idx"));
  if (abx__path(path, NULL, "pack/%s", index_name) == 0)
    found.index_file = map_new_file(self, path);
  if (found.index_file.left && abx__path(path, NULL, "pack/%.*s.pack", stem, index_name) == 0)
    found.bytes = map_new_file(self, path);
  if (found.bytes.left && abx__pack_index_parse(found.index_file, self->id_size, &found.index)) {
    abx__buf_add(&self->packs, &found, sizeof found);
    if (!self->packs.bad) return;
  }
  unmap(found.index_file);
  unmap(found.bytes);
}

void guest_objects_open(guest_objects *objects, const guest_workspace *workspace, const char *top,
                        size_t id_size) {
  char path[PATH_MAX];
  int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
  *objects = (guest_objects){workspace, -1, id_size};
  if (abx__path(path, NULL, "%s%s.git/objects", top, *top ? "/" : "") < 0) return;
  objects->folder = openat(workspace->root, path, flags);
  DIR *packs = fdopendir(openat(objects->folder, "pack", flags));
  if (!packs) return;
  for (struct dirent *entry; (entry = readdir(packs));)
    if (abx__ends_with(entry->d_name, ".idx")) add_pack(objects, entry->d_name);
  closedir(packs);
}

void guest_objects_close(guest_objects *objects) {
  const pack *packs = (void *)objects->packs.data;
  for (size_t i = 0; i < objects->packs.len / sizeof *packs; i++) {
    unmap(packs[i].index_file);
    unmap(packs[i].bytes);
  }
  abx__buf_free(&objects->packs);
  abx__close(&objects->folder);
}

static bool read_packed(const pack *from, uint64_t offset, size_t depth, abx__buf *out) {
  abx__cur bytes = from->bytes;
  abx__pack_entry entry;
  abx__cur_take(&bytes, (size_t)offset);
  if (depth > MAX_CHAIN || !abx__pack_entry_parse(&bytes, offset, &from->index, &entry))
    return false;
  if (!entry.base)
    return entry.type == ABX__PACKED_COMMIT &&
           abx__unpack_deflated(bytes, entry.size, out, NULL) == 0;
  abx__buf base = {.max = out->max}, delta = {.max = out->max};
  bool done = read_packed(from, entry.base, depth + 1, &base) &&
              abx__unpack_deflated(bytes, entry.size, &delta, NULL) == 0 &&
              abx__unpack_delta(abx__cur_of(base.data, base.len),
                                abx__cur_of(delta.data, delta.len), out, NULL) == 0;
  abx__buf_free(&base);
  abx__buf_free(&delta);
  return done;
}

static bool read_loose(const guest_objects *self, const char *id, abx__buf *out) {
  char path[PATH_MAX];
  int type = 0;
  if (abx__path(path, NULL, "%.2s/%s", id, id + 2) < 0) return false;
  abx__cur file = map_new_file(self, path);
  bool done = file.left && abx__unpack_loose(file, &type, out, NULL) == 0;
  unmap(file);
  return done && type == ABX__PACKED_COMMIT;
}

guest_found guest_objects_read_commit(const guest_objects *objects, const char *id, abx__buf *out) {
  uint8_t bytes[ABX__INDEX_MAX_ID];
  if (objects->id_size > sizeof bytes || strlen(id) != 2 * objects->id_size) return GUEST_NOT_FOUND;
  if (read_loose(objects, id, out)) return GUEST_LOOSE;
  for (size_t i = 0; i < objects->id_size; i++)
    bytes[i] = (uint8_t)strtoul((char[]){id[2 * i], id[2 * i + 1], '\0'}, NULL, 16);
  const pack *packs = (void *)objects->packs.data;
  for (size_t i = 0; i < objects->packs.len / sizeof *packs; i++) {
    uint64_t offset = abx__pack_index_find(&packs[i].index, bytes);
    if (offset && read_packed(&packs[i], offset, 0, out)) return GUEST_PACKED;
  }
  return GUEST_NOT_FOUND;
}
