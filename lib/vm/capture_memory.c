/* Saves the memory of a captured VM. The kernel knows which pages of a private mapping have been
 * written. Reading only those out of the VMM makes a capture cost what the guest has used, however
 * much memory it was given. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vm/capture.h"

enum { PAGE = 4096, PAGES = 256, CHUNK = PAGES * PAGE, BLOCK = 16 * PAGE };

/* Of an entry in /proc/PID/pagemap. */
#define PRESENT (UINT64_C(1) << 63)
#define SWAPPED (UINT64_C(1) << 62)
#define OF_FILE (UINT64_C(1) << 61)

typedef struct reader {
  const abx__capture *capture;
  int pagemap, pages;
  FILE *maps;
  off_t next_data; /* in the base, at or after the last chunk */
  uint64_t entries[PAGES];
  uint8_t chunk[CHUNK];
} reader;

static bool is_changed(uint64_t entry) {
  return (entry & (PRESENT | OF_FILE)) == PRESENT || entry & SWAPPED;
}

/* These set errno. */

static bool read_at(int fd, void *data, size_t len, uint64_t offset) {
  errno = EIO;
  return pread(fd, data, len, (off_t)offset) == (ssize_t)len;
}

static bool base_has_data(reader *self, size_t len, uint64_t offset) {
  if (self->next_data < (off_t)offset) {
    self->next_data = lseek(self->capture->base, (off_t)offset, SEEK_DATA);
    if (self->next_data < 0) self->next_data = errno == ENXIO ? INT64_MAX : (off_t)offset;
  }
  return (uint64_t)self->next_data < offset + len;
}

static bool copy_chunk(reader *self, uint64_t address, size_t len, uint64_t offset) {
  size_t count = len / PAGE, changed = 0;
  if (!read_at(self->pagemap, self->entries, count * sizeof(uint64_t),
               address / PAGE * sizeof(uint64_t)))
    return false;
  for (size_t i = 0; i < count; i++) changed += is_changed(self->entries[i]);
  bool from_base = changed < count && base_has_data(self, len, offset);
  if (!changed && !from_base) return true;
  if (!from_base) memset(self->chunk, 0, len);
  if (from_base && !read_at(self->capture->base, self->chunk, len, offset)) return false;
  for (size_t start = 0, end = 0; start < count; start = ++end) {
    while (end < count && is_changed(self->entries[end])) end++;
    if (end > start && !read_at(self->pages, self->chunk + start * PAGE, (end - start) * PAGE,
                                address + start * PAGE))
      return false;
  }
  return abx__write_sparse(self->capture->memory, self->chunk, len, (off_t)offset, BLOCK) == 0;
}

/* A line of /proc/PID/maps: START-END ACCESS OFFSET DEVICE INODE PATH. Stacked file systems show
 * another device there than stat() does. */
static bool maps_base(char *line, ino_t inode, uint64_t *start, uint64_t *end, uint64_t *offset) {
  char *rest = line;
  *start = strtoull(rest, &rest, 16);
  *end = *rest ? strtoull(rest + 1, &rest, 16) : 0;
  if (strncmp(rest, " rw-p ", 6) != 0) return false;
  *offset = strtoull(rest + 6, &rest, 16);
  rest = *rest ? strchr(rest + 1, ' ') : NULL;
  return rest && strtoull(rest, NULL, 10) == inode;
}

static int copy_mappings(reader *self, abx__error *error) {
  uint64_t size = self->capture->machine->memory, copied = 0, start, end, offset;
  struct stat base;
  char *line = NULL;
  bool good =
      fstat(self->capture->base, &base) == 0 && ftruncate(self->capture->memory, (off_t)size) == 0;
  for (size_t room = 0; good && getline(&line, &room, self->maps) > 0;) {
    if (!maps_base(line, base.st_ino, &start, &end, &offset)) continue;
    self->next_data = -1; /* a large guest has several mappings, in any order */
    for (size_t len; good && start < end && offset < size && copied < size; start += len) {
      len = (size_t)ABX__MIN(ABX__MIN(end - start, size - offset), (uint64_t)CHUNK);
      good = copy_chunk(self, start, len, offset);
      offset += len;
      copied += len;
    }
  }
  int rc = good ? 0 : abx__fail_errno(error, "cannot save the guest's memory");
  free(line);
  if (rc < 0 || copied == size) return rc;
  return abx__fail(error, ABX_ENOTSUP, "the guest's memory was not found in the VMM");
}

static int open_of_vmm(const abx__capture *capture, const char *name) {
  char path[48];
  snprintf(path, sizeof path, "/proc/%d/%s", capture->pid, name);
  return open(path, O_RDONLY | O_CLOEXEC);
}

int abx__capture_private_memory(const abx__capture *capture, abx__dialog *dialog,
                                int (*is_same_vmm)(abx__dialog *dialog, const abx__capture *capture,
                                                   abx__error *error),
                                abx__error *error) {
  reader *self = malloc(sizeof *self);
  if (!self) return abx__fail_memory(error);
  self->capture = capture;
  self->next_data = -1;
  int maps = open_of_vmm(capture, "maps");
  self->maps = maps < 0 ? NULL : fdopen(maps, "r");
  self->pagemap = open_of_vmm(capture, "pagemap");
  self->pages = open_of_vmm(capture, "mem");
  int rc = self->maps && self->pagemap >= 0 && self->pages >= 0
               ? is_same_vmm(dialog, capture, error)
               : abx__fail(error, ABX_ENOTSUP,
                           "this host does not let a process read its child's memory; "
                           "kernel.yama.ptrace_scope must be 0 or 1");
  if (rc == 0) rc = copy_mappings(self, error);
  if (self->maps)
    fclose(self->maps);
  else
    abx__close(&maps);
  abx__close(&self->pagemap);
  abx__close(&self->pages);
  free(self);
  return rc;
}
