/* Stores and checks templates. Summing all of a template would take longer than a start. So the
 * devices' state has a checksum, and the file is given a fixed modification time, which any later
 * write disturbs. Damage that escapes both and stops a clone from answering is handled in vm.c. */
#include "vm/template.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "core/hash.h"
#include "core/shortage.h"
#include "core/text.h"
#include "loop/cache.h"

#define PREFIX "template-"
#define MAGIC UINT64_C(0x6162782d746d706c) /* "abx-tmpl" */

enum {
  FORMAT = 2,
  FOOTER_SIZE = 8 + 5 * 4, /* magic, format, VMM's version, two lengths, a CRC of the last three */
  SEALED_TIME = 1000000000,
  KEPT = 12,
  BLOCKS_AT_ONCE = 32,
};

int abx__template_path(const char *cache, const abx__machine *machine, char path[PATH_MAX],
                       abx__error *error) {
  abx__buf key = {0};
  char digest[ABX__HASH_HEX_SIZE];
  abx__backend_stamp(machine, &key);
  abx__buf_string(&key, machine->boot_identity);
  abx__buf_u8(&key, machine->kvm);
  abx__buf_u32(&key, machine->cpus);
  abx__buf_u64(&key, machine->memory);
  abx__buf_u32(&key, machine->read_only_disks);
  abx__hash_hex(key.data, key.len, digest);
  bool bad = key.bad;
  abx__buf_free(&key);
  if (bad) return abx__fail_memory(error);
  char variant[24] = "";
  if (machine->blank_size) snprintf(variant, sizeof variant, ".%" PRIu64, machine->blank_size);
  return abx__path(path, error, "%s/templates/" PREFIX "%.24s%s", cache, digest, variant);
}

static uint32_t checksum(const abx__saved *saved) {
  uLong sum = crc32_z(saved->vmm_version, saved->devices.data, saved->devices.len);
  return (uint32_t)(saved->blank.len ? crc32_z(sum, saved->blank.data, saved->blank.len) : sum);
}

static int read_part(int fd, uint64_t offset, size_t len, abx__buf *out, abx__error *error) {
  uint8_t *room = abx__buf_reserve(out, len);
  if (abx__buf_lacked_memory(out, len)) return abx__fail_memory(error);
  if (!room || pread(fd, room, len, (off_t)offset) != (ssize_t)len) return 0;
  abx__buf_commit(out, len);
  return 1;
}

static int read_saved(int fd, uint64_t memory_size, abx__saved *out, abx__error *error) {
  struct stat status;
  uint8_t bytes[FOOTER_SIZE];
  if (fstat(fd, &status) < 0 || status.st_mtim.tv_sec != SEALED_TIME ||
      pread(fd, bytes, sizeof bytes, status.st_size - FOOTER_SIZE) != FOOTER_SIZE)
    return 0;
  abx__cur footer = abx__cur_of(bytes, sizeof bytes);
  if (abx__cur_u64(&footer) != MAGIC || abx__cur_u32(&footer) != FORMAT) return 0;
  out->vmm_version = abx__cur_u32(&footer);
  size_t devices = abx__cur_u32(&footer), blank = abx__cur_u32(&footer);
  if ((uint64_t)status.st_size != memory_size + devices + blank + FOOTER_SIZE) return 0;
  int rc = read_part(fd, memory_size, devices, &out->devices, error);
  if (rc == 1) rc = read_part(fd, memory_size + devices, blank, &out->blank, error);
  return rc == 1 ? checksum(out) == abx__cur_u32(&footer) : rc;
}

int abx__template_open(const char *path, uint64_t memory_size, abx__template *out,
                       abx__error *error) {
  out->memory = open(path, O_RDONLY | O_CLOEXEC);
  int rc = out->memory < 0 ? abx__fail_errno(error, "cannot open %s", ABX__SHOWN(path))
                           : read_saved(out->memory, memory_size, &out->saved, error);
  if (rc == 1) {
    abx__cache_touch(path);
    return 1;
  }
  if (!abx__is_shortage(rc)) rc = 0;
  abx__template_close(out);
  return rc;
}

void abx__template_discard(const char *path, const abx__template *template) {
  struct stat opened, named;
  if (fstat(template->memory, &opened) == 0 && stat(path, &named) == 0 &&
      opened.st_ino == named.st_ino)
    unlink(path);
}

void abx__template_close(abx__template *template) {
  abx__close(&template->memory);
  abx__buf_free(&template->saved.devices);
  abx__buf_free(&template->saved.blank);
  template->saved.live = false;
}

int abx__template_lock(abx__job *job, const char *cache, abx__error *error) {
  char folder[PATH_MAX];
  ABX__TRY(abx__path(folder, error, "%s/templates", cache));
  return abx__cache_lock(job, folder, error);
}

/* ---- Storing. These set errno. ---- */

static bool write_at(int fd, const void *data, size_t len, off_t offset) {
  return lseek(fd, offset, SEEK_SET) >= 0 && abx__write_all(fd, data, len) >= 0;
}

static bool write_memory(int fd, int memory) {
  uint8_t pages[BLOCKS_AT_ONCE * ABX__HOLE_BLOCK];
  for (off_t at = 0; (at = lseek(memory, at, SEEK_DATA)) >= 0;) {
    ssize_t got = pread(memory, pages, sizeof pages, at);
    if (got <= 0 || abx__write_sparse(fd, pages, (size_t)got, at, ABX__HOLE_BLOCK) < 0)
      return false;
    at += got;
  }
  return errno == ENXIO;
}

static bool write_saved(int fd, const abx__saved *saved, off_t offset) {
  abx__buf tail = {0};
  abx__buf_add(&tail, saved->devices.data, saved->devices.len);
  abx__buf_add(&tail, saved->blank.data, saved->blank.len);
  abx__buf_u64(&tail, MAGIC);
  abx__buf_u32(&tail, FORMAT);
  abx__buf_u32(&tail, saved->vmm_version);
  abx__buf_u32(&tail, (uint32_t)saved->devices.len);
  abx__buf_u32(&tail, (uint32_t)saved->blank.len);
  abx__buf_u32(&tail, checksum(saved));
  bool written = !tail.bad && write_at(fd, tail.data, tail.len, offset);
  abx__buf_free(&tail);
  return written;
}

static bool seal(int fd) {
  const struct timespec times[] = {{.tv_nsec = UTIME_NOW}, {.tv_sec = SEALED_TIME}};
  return futimens(fd, times) == 0 && fsync(fd) == 0;
}

int abx__template_store(const char *cache, const char *path, int memory, uint64_t memory_size,
                        const abx__saved *saved, abx__error *error) {
  char folder[PATH_MAX], partial[PATH_MAX];
  ABX__TRY(abx__path(folder, error, "%s/templates", cache));
  ABX__TRY(abx__path(partial, error, "%s/partial", folder));
  unlink(partial);
  unlink(path);
  abx__cache_trim(folder, PREFIX, KEPT - 1);
  int fd = open(partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0400);
  bool stored = fd >= 0 && write_memory(fd, memory) && write_saved(fd, saved, (off_t)memory_size) &&
                seal(fd) && rename(partial, path) == 0;
  int rc = stored ? 0 : abx__fail_errno(error, "cannot write to %s", ABX__SHOWN(folder));
  abx__close(&fd);
  unlink(partial);
  return rc;
}
