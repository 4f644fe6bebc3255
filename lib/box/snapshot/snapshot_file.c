/* Packs a folder into a snapshot's file, and unpacks it. */
#include "box/snapshot/snapshot_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

#include "core/text.h"
#include "core/tree.h"
#include "os/open.h"
#include "workspace/path/paths.h"

#define MAGIC UINT64_C(0x6162782d736e6170) /* "abx-snap" */

enum {
  FORMAT = 1,
  HEADER_SIZE = 8 + 4 + 4 + 8 + 4, /* magic, format, flags, time, the CRC of those */
  HAS_MEMORY = 1,
  LEVEL = 1,
  PIECE = 1 << 20,
};

enum { END, FOLDER, PLAIN_FILE };

/* ---- Packing ---- */

typedef struct packer {
  abx__job *job;
  const char *folder;
  int fd;
  ZSTD_CCtx *zstd;
  abx__buf fields;
  uint64_t done;
  abx__error *error;
  uint8_t piece[PIECE], output[PIECE];
} packer;

static int squeeze(packer *self, const void *data, size_t len, ZSTD_EndDirective mode) {
  ZSTD_inBuffer in = {data, len, 0};
  for (size_t left = 1; mode == ZSTD_e_end ? left > 0 : in.pos < in.size;) {
    ZSTD_outBuffer out = {self->output, sizeof self->output, 0};
    left = ZSTD_compressStream2(self->zstd, &out, &in, mode);
    if (ZSTD_isError(left)) return abx__fail_memory(self->error);
    if (abx__write_all(self->fd, self->output, out.pos) < 0)
      return abx__fail_errno(self->error, "cannot write the snapshot");
  }
  return 0;
}

static int put_fields(packer *self, ZSTD_EndDirective mode) {
  if (self->fields.bad) return abx__fail_memory(self->error);
  ABX__TRY(squeeze(self, self->fields.data, self->fields.len, mode));
  abx__buf_clear(&self->fields);
  return 0;
}

static int put_piece(packer *self, uint64_t offset, size_t len) {
  if (abx__job_cancelled(self->job)) return abx__fail(self->error, ABX_ECANCELED, "cancelled");
  abx__buf_u32(&self->fields, (uint32_t)len);
  abx__buf_u64(&self->fields, offset);
  ABX__TRY(put_fields(self, ZSTD_e_continue));
  abx__job_progress(self->job, "saving", self->done += len, 0, "bytes");
  return squeeze(self, self->piece, len, ZSTD_e_continue);
}

static int put_content(packer *self, int fd) {
  abx__buf_u64(&self->fields, (uint64_t)lseek(fd, 0, SEEK_END));
  for (off_t at = 0; (at = lseek(fd, at, SEEK_DATA)) >= 0;) {
    for (off_t end = lseek(fd, at, SEEK_HOLE); at != end;) {
      ssize_t got =
          end < 0 ? -1 : pread(fd, self->piece, (size_t)ABX__MIN(end - at, (off_t)PIECE), at);
      if (got <= 0) return abx__fail_errno(self->error, "cannot read the box's state");
      ABX__TRY(put_piece(self, (uint64_t)at, (size_t)got));
      at += got;
    }
  }
  if (errno != ENXIO) return abx__fail_errno(self->error, "cannot read the box's state");
  abx__buf_u32(&self->fields, 0);
  return 0;
}

static int put_entry(void *user, const char *path, bool is_folder, abx__error *error) {
  packer *self = user;
  char whole[PATH_MAX];
  abx__buf_u8(&self->fields, is_folder ? FOLDER : PLAIN_FILE);
  abx__buf_u16(&self->fields, (uint16_t)strlen(path));
  abx__buf_text(&self->fields, path);
  if (is_folder) return 0;
  ABX__TRY(abx__path(whole, error, "%s/%s", self->folder, path));
  int fd = open(whole, O_RDONLY | O_CLOEXEC);
  int rc =
      fd < 0 ? abx__fail_errno(error, "cannot read %s", ABX__SHOWN(whole)) : put_content(self, fd);
  abx__close(&fd);
  return rc;
}

static int pack(packer *self, const abx__snapshot_header *header) {
  abx__buf *fields = &self->fields;
  abx__buf_u64(fields, MAGIC);
  abx__buf_u32(fields, FORMAT);
  abx__buf_u32(fields, header->has_memory ? HAS_MEMORY : 0);
  abx__buf_u64(fields, header->created_ns);
  abx__buf_u32(fields, (uint32_t)crc32_z(0, fields->data, fields->len));
  if (fields->bad || !self->zstd) return abx__fail_memory(self->error);
  if (self->fd < 0 || abx__write_all(self->fd, fields->data, fields->len) < 0)
    return abx__fail_errno(self->error, "cannot write the snapshot");
  abx__buf_clear(fields);
  ZSTD_CCtx_setParameter(self->zstd, ZSTD_c_compressionLevel, LEVEL);
  ZSTD_CCtx_setParameter(self->zstd, ZSTD_c_checksumFlag, 1);
  ABX__TRY(abx__tree_walk(self->folder, put_entry, self, self->error));
  abx__buf_u8(fields, END);
  ABX__TRY(put_fields(self, ZSTD_e_end));
  return fsync(self->fd) == 0 ? 0 : abx__fail_errno(self->error, "cannot write the snapshot");
}

int abx__snapshot_pack(abx__job *job, const char *folder, const abx__snapshot_header *header,
                       const char *path, abx__error *error) {
  packer *self = calloc(1, sizeof *self);
  if (!self) return abx__fail_memory(error);
  self->job = job;
  self->folder = folder;
  self->error = error;
  self->zstd = ZSTD_createCCtx();
  self->fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  int rc = pack(self, header);
  abx__close(&self->fd);
  ZSTD_freeCCtx(self->zstd);
  abx__buf_free(&self->fields);
  free(self);
  return rc;
}

/* ---- Unpacking ---- */

static int damaged(abx__error *error, const char *how) {
  return abx__fail(error, ABX_EPROTO, "is damaged: %s", how);
}

int abx__snapshot_read_header(int fd, abx__snapshot_header *out, abx__error *error) {
  uint8_t bytes[HEADER_SIZE];
  ssize_t got = pread(fd, bytes, sizeof bytes, 0);
  if (got < 0) return abx__fail_errno(error, "cannot be read");
  abx__cur header = abx__cur_of(bytes, (size_t)got);
  uint64_t magic = abx__cur_u64(&header);
  uint32_t format = abx__cur_u32(&header), flags = abx__cur_u32(&header);
  *out = (abx__snapshot_header){abx__cur_u64(&header), flags & HAS_MEMORY};
  uint32_t crc = abx__cur_u32(&header);
  if (header.bad || magic != MAGIC || crc != crc32_z(0, bytes, HEADER_SIZE - sizeof crc))
    return damaged(error, "its header is not a snapshot's");
  if (format <= FORMAT) return 0;
  return abx__fail(error, ABX_ENOTSUP, "has format %u, which needs a newer agentbox", format);
}

typedef struct unpacker {
  abx__job *job;
  int fd;
  off_t offset, size;
  ZSTD_DCtx *zstd;
  ZSTD_inBuffer in;
  bool ended; /* the frame has, with the right checksum */
  abx__error *error;
  uint8_t input[PIECE], piece[PIECE];
} unpacker;

static int refill(unpacker *self) {
  if (abx__job_cancelled(self->job)) return abx__fail(self->error, ABX_ECANCELED, "was not read");
  ssize_t got = pread(self->fd, self->input, sizeof self->input, self->offset);
  if (got < 0) return abx__fail_errno(self->error, "cannot be read");
  if (got == 0) return damaged(self->error, "it has been cut short");
  self->in = (ZSTD_inBuffer){self->input, (size_t)got, 0};
  self->offset += got;
  abx__job_progress(self->job, "restoring", (uint64_t)self->offset, (uint64_t)self->size, "bytes");
  return 0;
}

/* Returns how many bytes it put in `piece`: fewer than `len` only at the frame's end. */
static int expand(unpacker *self, size_t len) {
  ZSTD_outBuffer out = {self->piece, len, 0};
  while (out.pos < out.size && !self->ended) {
    size_t left = ZSTD_decompressStream(self->zstd, &out, &self->in);
    if (ZSTD_isError(left)) return damaged(self->error, "its content does not match its checksum");
    self->ended = left == 0;
    if (!self->ended && out.pos < out.size && self->in.pos == self->in.size) ABX__TRY(refill(self));
  }
  return (int)out.pos;
}

static int take(unpacker *self, size_t len) {
  int got = expand(self, len);
  if (got < 0) return got;
  return (size_t)got == len ? 0 : damaged(self->error, "it ends too early");
}

static int take_number(unpacker *self, size_t width, uint64_t *out) {
  ABX__TRY(take(self, width));
  abx__cur bytes = abx__cur_of(self->piece, width);
  *out = abx__cur_number(&bytes, width);
  return 0;
}

static int unwritable(unpacker *self) {
  if (errno == EEXIST || errno == ENOTDIR || errno == EFBIG || errno == ENAMETOOLONG)
    return damaged(self->error, "it lists a file that cannot be");
  return abx__fail_errno(self->error, "cannot be unpacked");
}

static int take_content(unpacker *self, int fd) {
  uint64_t size = 0, len = 0, offset = 0;
  ABX__TRY(take_number(self, 8, &size));
  if (size > INT64_MAX) return damaged(self->error, "it lists a file that cannot be");
  if (ftruncate(fd, (off_t)size) < 0) return unwritable(self);
  for (;;) {
    ABX__TRY(take_number(self, 4, &len));
    if (len == 0) return 0;
    ABX__TRY(take_number(self, 8, &offset));
    if (len > PIECE || len > size || offset > size - len)
      return damaged(self->error, "a piece lies outside its file");
    ABX__TRY(take(self, len));
    if (lseek(fd, (off_t)offset, SEEK_SET) < 0 || abx__write_all(fd, self->piece, len) < 0)
      return unwritable(self);
  }
}

static int take_entry(unpacker *self, int folder, uint64_t kind) {
  uint64_t len = 0;
  ABX__TRY(take_number(self, 2, &len));
  ABX__TRY(take(self, len));
  const char *path = (const char *)self->piece;
  self->piece[len] = '\0';
  if (kind > PLAIN_FILE || strlen(path) != len || !abx__is_plain_path(path))
    return damaged(self->error, "it lists a file that cannot be");
  int fd = kind == FOLDER ? mkdirat(folder, path, 0700)
                          : openat(folder, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (fd < 0 && errno == ENOENT) errno = ENOTDIR;
  if (fd < 0) return unwritable(self);
  if (kind == FOLDER) return 0;
  int rc = take_content(self, fd);
  close(fd);
  return rc;
}

static int unpack(unpacker *self, int folder) {
  ABX__TRY(refill(self));
  for (uint64_t kind = END;;) {
    ABX__TRY(take_number(self, 1, &kind));
    if (kind == END) break;
    ABX__TRY(take_entry(self, folder, kind));
  }
  int extra = expand(self, 1);
  if (extra < 0) return extra;
  bool whole = !extra && self->in.pos == self->in.size && self->offset == self->size;
  return whole ? 0 : damaged(self->error, "something follows its end");
}

int abx__snapshot_unpack(abx__job *job, int fd, const char *folder, abx__error *error) {
  ABX__TRY(abx__snapshot_read_header(fd, &(abx__snapshot_header){0}, error));
  unpacker *self = calloc(1, sizeof *self);
  if (!self) return abx__fail_memory(error);
  self->job = job;
  self->fd = fd;
  self->offset = HEADER_SIZE;
  self->size = lseek(fd, 0, SEEK_END);
  self->error = error;
  self->zstd = ZSTD_createDCtx();
  int top = open(folder, ABX__O_HANDLE | O_DIRECTORY | O_CLOEXEC);
  int rc = top < 0 ? unwritable(self) : !self->zstd ? abx__fail_memory(error) : unpack(self, top);
  abx__close(&top);
  ZSTD_freeDCtx(self->zstd);
  free(self);
  return rc;
}
