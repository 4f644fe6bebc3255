/* Stores the copies of files that a journal's records keep, each named by its hash.
 *
 * A large copy is a folder of numbered pieces, without those that are all hole. Equal pieces are
 * hard links to one file, so a small edit of a large file adds little. The journal's folder
 * `pieces` has one more link to each, by which it is found; no record depends on that folder. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>

#include "core/text.h"
#include "os/anonymous_file.h"
#include "os/flush.h"
#include "workspace/apply/journal.h"

/* Up to FEW_PIECES new ones are flushed one by one; more, with their whole file system. */
enum { PIECE_SIZE = 256 << 10, FEW_PIECES = 100, NAME_SIZE = 32 };

int abx__record_content_path(const abx__journal *journal, const char *name, const abx__state *state,
                             char out[PATH_MAX], abx__error *error) {
  char hash[ABX__HASH_HEX_SIZE];
  abx__hex(hash, state->hash, sizeof state->hash);
  return abx__path(out, error, "%s/%s/%s", journal->folder, name, hash);
}

static int open_folder(const char *path) { return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC); }

static int open_pool(const abx__journal *journal, bool make) {
  char path[PATH_MAX];
  if (abx__path(path, NULL, "%s/pieces", journal->folder) < 0) return -1;
  if (make) mkdir(path, 0700);
  return open_folder(path);
}

static abx__content whole_file(int fd) {
  off_t size = lseek(fd, 0, SEEK_END);
  return abx__content_of_fd(ABX__MODE_FILE, fd, 0, size < 0 ? 0 : (uint64_t)size);
}

/* ---- Writing --------------------------------------------------------------------------------- */

typedef struct splitter {
  int folder, pool;
  bool flush;
  size_t written; /* pieces that could not be shared */
  uint64_t at, number;
  int piece; /* the one with that number, or -1 */
  uLong sum; /* of its data */
} splitter;

/* The name in the pool is only a hint: the bytes decide. Gives the pool's piece, or -1. */
static int open_equal(const splitter *self, const char *key) {
  int fd = openat(self->pool, key, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return -1;
  abx__content ours = whole_file(self->piece), theirs = whole_file(fd);
  if (abx__content_equal(&ours, &theirs, NULL) != 1) abx__close(&fd);
  return fd;
}

static int end_piece(splitter *self) {
  if (self->piece < 0) return 0;
  char name[NAME_SIZE], key[NAME_SIZE];
  snprintf(name, sizeof name, "%llu", (unsigned long long)self->number);
  snprintf(key, sizeof key, "%llu-%08lx", (unsigned long long)self->number, self->sum & UINT32_MAX);
  int equal = open_equal(self, key), rc = 0;
  if (equal >= 0) {
    rc = unlinkat(self->folder, name, 0) < 0 ? -1 : linkat(self->pool, key, self->folder, name, 0);
  } else {
    if (self->flush && ++self->written <= FEW_PIECES) rc = fsync(self->piece);
    (void)!linkat(self->folder, name, self->pool, key, 0);
  }
  abx__close(&equal);
  abx__close(&self->piece);
  return rc;
}

/* `len` does not reach past the end of the piece that `at` is in. */
static int add_data(splitter *self, const uint8_t *data, size_t len) {
  if (self->piece < 0 || self->number != self->at / PIECE_SIZE) {
    if (end_piece(self) < 0) return -1;
    char name[NAME_SIZE];
    self->number = self->at / PIECE_SIZE;
    self->sum = 0;
    snprintf(name, sizeof name, "%llu", (unsigned long long)self->number);
    self->piece = openat(self->folder, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (self->piece < 0) return -1;
  }
  self->sum = crc32(self->sum, data, (uInt)len);
  if (lseek(self->piece, (off_t)(self->at % PIECE_SIZE), SEEK_SET) < 0) return -1;
  return abx__write_all(self->piece, data, len);
}

static int split(void *user, const void *data, size_t len, abx__error *error) {
  splitter *self = user;
  if (!data) self->at += len;
  for (size_t done = 0, part; data && done < len; done += part, self->at += part) {
    part = ABX__MIN(len - done, PIECE_SIZE - self->at % PIECE_SIZE);
    if (add_data(self, (const uint8_t *)data + done, part) < 0)
      return abx__fail_errno(error, "write");
  }
  return 0;
}

static int keep_pieces(const abx__journal *journal, const char *path, const abx__content *content,
                       bool flush, abx__state *state, abx__error *error) {
  if (mkdir(path, 0700) < 0) return errno == EEXIST ? 0 : abx__fail_errno(error, "mkdir");
  splitter self = {.pool = open_pool(journal, true), .flush = flush, .piece = -1};
  int rc = (self.folder = open_folder(path)) < 0
               ? abx__fail_errno(error, "open")
               : abx__pour_into(content, split, &self, state, error);
  if (rc == 0 && end_piece(&self) < 0) rc = abx__fail_errno(error, "write");
  if (rc == 0 && flush &&
      (self.written > FEW_PIECES ? abx__flush_file_system : fsync)(self.folder) < 0)
    rc = abx__fail_errno(error, "flush");
  abx__close(&self.piece);
  abx__close(&self.pool);
  abx__close(&self.folder);
  return rc;
}

int abx__record_keep_content(const abx__journal *journal, const char *name,
                             const abx__content *content, bool flush, abx__state *state,
                             abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__record_content_path(journal, name, state, path, error));
  if (content->size > PIECE_SIZE) return keep_pieces(journal, path, content, flush, state, error);
  int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (fd < 0) return errno == EEXIST ? 0 : abx__fail_errno(error, "open");
  int rc = abx__pour(content, fd, state, error);
  if (rc == 0 && flush && fsync(fd) < 0) rc = abx__fail_errno(error, "flush");
  close(fd);
  return rc;
}

/* ---- Reading --------------------------------------------------------------------------------- */

/* Seeking over a hole is enough, since the joined file has its full size already. */
static int write_in_place(void *fd, const void *data, size_t len, abx__error *error) {
  bool failed = data ? abx__write_all(*(int *)fd, data, len) < 0
                     : lseek(*(int *)fd, (off_t)len, SEEK_CUR) < 0;
  return failed ? abx__fail_errno(error, "write") : 0;
}

static int join_piece(void *joined, int folder, const char *name) {
  int fd = openat(folder, name, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return -1;
  abx__content piece = whole_file(fd);
  bool failed =
      lseek(*(int *)joined, (off_t)(strtoull(name, NULL, 10) * PIECE_SIZE), SEEK_SET) < 0 ||
      abx__content_stream_sparse(&piece, write_in_place, joined, NULL) < 0;
  abx__close(&fd);
  return failed ? -1 : 0;
}

/* Replaces the folder in `*fd` with a scratch file that has its pieces. Sets errno. */
static int join_pieces(const abx__journal *journal, int *fd, uint64_t size) {
  int joined = abx__scratch_file(journal->folder, NULL);
  if (joined < 0) return -1;
  int rc = ftruncate(joined, (off_t)size) < 0 ? -1 : abx__each_name(*fd, join_piece, &joined);
  abx__close(fd);
  *fd = joined;
  return rc;
}

int abx__record_open_content(const abx__journal *journal, const char *name, const abx__state *state,
                             abx__opened *out, abx__error *error) {
  char path[PATH_MAX];
  struct stat status;
  ABX__TRY(abx__record_content_path(journal, name, state, path, error));
  out->fd = open(path, O_RDONLY | O_CLOEXEC);
  out->has_fd = out->fd >= 0;
  if (!out->has_fd || fstat(out->fd, &status) < 0 ||
      (S_ISDIR(status.st_mode) && join_pieces(journal, &out->fd, state->size) < 0))
    return abx__fail_errno(error, "cannot read the copy %s", ABX__SHOWN(path));
  uint32_t mode = state->kind == ABX__IS_LINK ? ABX__MODE_LINK
                  : state->executable         ? ABX__MODE_EXECUTABLE
                                              : ABX__MODE_FILE;
  out->content = abx__content_of_fd(mode, out->fd, 0, state->size);
  return 0;
}

/* ---- Sharing and sweeping -------------------------------------------------------------------- */

static int link_piece(void *target, int folder, const char *name) {
  return linkat(folder, name, *(int *)target, name, 0) == 0 || errno == EEXIST ? 0 : -1;
}

int abx__record_share_content(const abx__journal *journal, const char *from, const char *to,
                              const abx__state *state) {
  if (!abx__has_content(state)) return 0;
  char source[PATH_MAX], target[PATH_MAX];
  ABX__TRY(abx__record_content_path(journal, from, state, source, NULL));
  ABX__TRY(abx__record_content_path(journal, to, state, target, NULL));
  int pieces = open_folder(source);
  if (pieces < 0) return link(source, target) == 0 || errno == EEXIST ? 0 : ABX_ESYS;
  mkdir(target, 0700);
  int folder = open_folder(target);
  bool shared = folder >= 0 && abx__each_name(pieces, link_piece, &folder) == 0 && !fsync(folder);
  abx__close(&folder);
  close(pieces);
  return shared ? 0 : ABX_ESYS;
}

static int sweep_piece(void *user, int folder, const char *name) {
  (void)user;
  struct stat status;
  if (fstatat(folder, name, &status, 0) == 0 && status.st_nlink == 1) unlinkat(folder, name, 0);
  return 0;
}

void abx__journal_sweep(const abx__journal *journal) {
  int pool = open_pool(journal, false);
  if (pool >= 0) abx__each_name(pool, sweep_piece, NULL);
  abx__close(&pool);
}
