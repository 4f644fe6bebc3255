/* Saves the memory of a captured VM. The kernel knows which pages of a private mapping have been
 * written. Reading only those out of the VMM makes a capture cost what the guest has used, however
 * much memory it was given. */
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/process_memory.h"
#include "vm/capture.h"

/* No host has pages smaller than 4 KiB, or larger than a chunk. */
enum { CHUNK = ABX__MAX_PAGES_ASKED * 4096, BLOCK = 64 << 10 };

typedef struct reader {
  const abx__capture *capture;
  abx__process_memory *vmm;
  off_t next_data; /* in the base, at or after the last chunk */
  uint8_t chunk[CHUNK];
} reader;

/* These set errno. */

static bool read_base(reader *self, size_t len, uint64_t offset) {
  errno = EIO;
  return pread(self->capture->base, self->chunk, len, (off_t)offset) == (ssize_t)len;
}

static bool base_has_data(reader *self, size_t len, uint64_t offset) {
  if (self->next_data < (off_t)offset) {
    self->next_data = lseek(self->capture->base, (off_t)offset, SEEK_DATA);
    if (self->next_data < 0) self->next_data = errno == ENXIO ? INT64_MAX : (off_t)offset;
  }
  return (uint64_t)self->next_data < offset + len;
}

static bool copy_chunk(reader *self, uint64_t address, size_t len, uint64_t offset) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE), count = len / page, changed = 0;
  bool is_changed[ABX__MAX_PAGES_ASKED];
  if (!abx__process_memory_changed(self->vmm, address, count, is_changed)) return false;
  for (size_t i = 0; i < count; i++) changed += is_changed[i];
  bool from_base = changed < count && base_has_data(self, len, offset);
  if (!changed && !from_base) return true;
  if (!from_base) memset(self->chunk, 0, len);
  if (from_base && !read_base(self, len, offset)) return false;
  for (size_t start = 0, end = 0; start < count; start = ++end) {
    while (end < count && is_changed[end]) end++;
    if (end > start && !abx__process_memory_read(self->vmm, address + start * page,
                                                 self->chunk + start * page, (end - start) * page))
      return false;
  }
  return abx__write_sparse(self->capture->memory, self->chunk, len, (off_t)offset, BLOCK) == 0;
}

static int copy_mappings(reader *self, abx__error *error) {
  uint64_t size = self->capture->machine->memory, copied = 0;
  struct stat base;
  bool good =
      fstat(self->capture->base, &base) == 0 && ftruncate(self->capture->memory, (off_t)size) == 0;
  for (abx__mapping mapping; good && abx__process_memory_next(self->vmm, base.st_ino, &mapping);) {
    uint64_t start = mapping.start, end = mapping.end, offset = mapping.offset;
    self->next_data = -1; /* a large guest has several mappings, in any order */
    for (size_t len; good && start < end && offset < size && copied < size; start += len) {
      len = (size_t)ABX__MIN(ABX__MIN(end - start, size - offset), (uint64_t)CHUNK);
      good = copy_chunk(self, start, len, offset);
      offset += len;
      copied += len;
    }
  }
  int rc = good ? 0 : abx__fail_errno(error, "cannot save the guest's memory");
  if (rc < 0 || copied == size) return rc;
  return abx__fail(error, ABX_ENOTSUP, "the guest's memory was not found in the VMM");
}

int abx__capture_private_memory(const abx__capture *capture, abx__dialog *dialog,
                                int (*is_same_vmm)(abx__dialog *dialog, const abx__capture *capture,
                                                   abx__error *error),
                                abx__error *error) {
  reader *self = malloc(sizeof *self);
  if (!self) return abx__fail_memory(error);
  self->capture = capture;
  self->next_data = -1;
  self->vmm = abx__process_memory_open(capture->pid);
  int rc = self->vmm ? is_same_vmm(dialog, capture, error)
                     : abx__fail(error, ABX_ENOTSUP,
                                 "this host does not let a process read its child's "
                                 "memory; " ABX__PROCESS_MEMORY_ADVICE);
  if (rc == 0) rc = copy_mappings(self, error);
  abx__process_memory_close(self->vmm);
  free(self);
  return rc;
}
