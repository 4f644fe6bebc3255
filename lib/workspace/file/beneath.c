/* Opens paths beneath the host's workspace without following links. */
#include "workspace/file/beneath.h"

#include <dirent.h>
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/text.h"
#include "os/open.h"
#include "workspace/path/paths.h"

bool abx__same_content(const abx__state *a, const abx__state *b) {
  return a->kind == b->kind && (!abx__has_content(a) || !memcmp(a->hash, b->hash, sizeof a->hash));
}

bool abx__same_state(const abx__state *a, const abx__state *b) {
  return abx__same_content(a, b) && (a->kind != ABX__IS_FILE || a->executable == b->executable);
}

const char *abx__path_refusal(const char *path) {
  if (strlen(path) >= PATH_MAX) return "its path is too long";
  for (const char *name = path;; name++) {
    size_t len = strcspn(name, "/");
    if (len <= 2 && strspn(name, ".") >= len) return "its path is not a plain one in the workspace";
    if (len > NAME_MAX) return "its name is too long";
    if (abx__is_git_name(name, len)) return "nothing is ever written into .git";
    if (abx__starts_with(name, ABX__TEMPORARY_PREFIX)) return "its name is reserved for agentbox";
    name += len;
    if (!*name) return NULL;
  }
}

int abx__open_folder(int root, const char *path, size_t len) {
  int folder = fcntl(root, F_DUPFD_CLOEXEC, 0);
  for (size_t at = 0; folder >= 0 && at < len; at++) {
    char name[NAME_MAX + 1];
    size_t name_len = ABX__MIN(strcspn(path + at, "/"), len - at);
    int next = -1;
    errno = ENAMETOOLONG;
    if (name_len < sizeof name) {
      memcpy(name, path + at, name_len);
      name[name_len] = 0;
      errno = EINVAL;
      if (strcmp(name, "..") != 0)
        next = openat(folder, name, ABX__O_HANDLE | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    }
    abx__close(&folder);
    folder = next;
    at += name_len;
  }
  return folder;
}

abx__state abx__state_of(const abx__content *content) {
  return (abx__state){.kind = content->mode == ABX__MODE_ABSENT ? ABX__IS_ABSENT
                              : content->mode == ABX__MODE_LINK ? ABX__IS_LINK
                                                                : ABX__IS_FILE,
                      .executable = content->mode == ABX__MODE_EXECUTABLE,
                      .size = content->size};
}

typedef struct pouring {
  abx__hash hash;
  bool sparse;
  uint64_t at;
  uint8_t block[ABX__HOLE_BLOCK]; /* the one that `at` is in, as far as that */
  abx__content_sink sink;
  void *user;
} pouring;

static void hash_number(pouring *self, uint64_t number) {
  number = htobe64(number);
  abx__hash_add(&self->hash, &number, sizeof number);
}

/* The block ends at `at`. */
static void hash_block(pouring *self, size_t len) {
  if (self->sparse && abx__is_zero(self->block, len)) return;
  if (self->sparse) hash_number(self, self->at - len);
  abx__hash_add(&self->hash, self->block, len);
}

static int pour_piece(void *user, const void *data, size_t len, abx__error *error) {
  pouring *self = user;
  for (size_t done = 0, part; done < len; done += part) {
    size_t used = self->at % ABX__HOLE_BLOCK;
    part = ABX__MIN(len - done, ABX__HOLE_BLOCK - used);
    if (!data && self->sparse && part == ABX__HOLE_BLOCK) {
      part = (len - done) / ABX__HOLE_BLOCK * ABX__HOLE_BLOCK;
      self->at += part;
      continue;
    }
    if (data)
      memcpy(self->block + used, (const uint8_t *)data + done, part);
    else
      memset(self->block + used, 0, part);
    self->at += part;
    if (used + part == ABX__HOLE_BLOCK) hash_block(self, ABX__HOLE_BLOCK);
  }
  return self->sink ? self->sink(self->user, data, len, error) : 0;
}

static int pour(pouring *self, const abx__content *content, uint8_t hash[ABX__HASH_SIZE],
                abx__error *error) {
  abx__hash_start(&self->hash);
  int rc = abx__content_stream_sparse(content, pour_piece, self, error);
  hash_block(self, self->at % ABX__HOLE_BLOCK);
  if (self->sparse) hash_number(self, self->at);
  abx__hash_finish(&self->hash, hash);
  /* Otherwise a small file could be made to have the hash of a large one. */
  for (size_t i = 0; self->sparse && i < ABX__HASH_SIZE; i++) hash[i] = (uint8_t)~hash[i];
  return rc;
}

int abx__pour_into(const abx__content *content, abx__content_sink sink, void *user,
                   abx__state *state, abx__error *error) {
  pouring self = {.sparse = content->size >= ABX__SPARSE_HASH_FROM, .sink = sink, .user = user};
  return pour(&self, content, state->hash, error);
}

static int write_piece(void *fd, const void *data, size_t len, abx__error *error) {
  if (abx__write_part(*(int *)fd, data, len) == 0) return 0;
  return abx__fail(error, ABX_ESYS, "%s", strerrordesc_np(errno));
}

int abx__pour(const abx__content *content, int to, abx__state *state, abx__error *error) {
  return abx__pour_into(content, to < 0 ? NULL : write_piece, &to, state, error);
}

int abx__content_sha256(const abx__content *content, uint8_t out[ABX__HASH_SIZE],
                        abx__error *error) {
  return pour(&(pouring){0}, content, out, error);
}

int abx__content_head(const abx__content *content, size_t max, abx__buf *out, abx__error *error) {
  size_t len = (size_t)ABX__MIN(content->size, (uint64_t)max);
  uint8_t *room = abx__buf_reserve(out, len + 1);
  if (!room) return abx__fail_memory(error);
  abx__reader *reader = NULL;
  ABX__TRY(abx__reader_open(content, &reader, error));
  ssize_t got = abx__reader_read(reader, room, len, error);
  abx__reader_close(reader);
  if (got < 0) return (int)got;
  abx__buf_commit(out, (size_t)got);
  return 0;
}

static int open_content_at(int folder, const char *name, abx__opened *out, abx__error *error) {
  char target[PATH_MAX];
  ssize_t len = readlinkat(folder, name, target, sizeof target);
  if (len >= 0) {
    abx__buf_add(&out->bytes, target, (size_t)len);
    out->content = abx__content_of_bytes(ABX__MODE_LINK, out->bytes.data, out->bytes.len);
    return out->bytes.bad ? abx__fail_memory(error) : 0;
  }
  struct stat status;
  out->fd = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
  out->has_fd = out->fd >= 0;
  if (!out->has_fd || fstat(out->fd, &status) < 0)
    return abx__fail_errno(error, "cannot read %s", ABX__SHOWN(name));
  if (!S_ISREG(status.st_mode))
    return abx__fail(error, ABX_EINVAL, "%s is not a file", ABX__SHOWN(name));
  out->content =
      abx__content_of_fd(abx__mode_of(status.st_mode), out->fd, 0, (uint64_t)status.st_size);
  return 0;
}

int abx__open_content(int root, const char *path, abx__opened *out, abx__error *error) {
  int folder = abx__open_folder(root, path, abx__parent_len(path));
  if (folder < 0) return abx__fail_errno(error, "cannot read %s", ABX__SHOWN(path));
  int rc = open_content_at(folder, abx__last_name(path), out, error);
  close(folder);
  return rc;
}

void abx__opened_close(abx__opened *opened) {
  if (opened->has_fd) abx__close(&opened->fd);
  abx__buf_free(&opened->bytes);
  *opened = (abx__opened){0};
}

int abx__look_at(int folder, const char *name, abx__state *out, abx__error *error) {
  *out = (abx__state){0};
  struct stat status;
  if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
    return errno == ENOENT ? 0 : abx__fail_errno(error, "cannot look at %s", ABX__SHOWN(name));

  out->kind = S_ISREG(status.st_mode)   ? ABX__IS_FILE
              : S_ISLNK(status.st_mode) ? ABX__IS_LINK
              : S_ISDIR(status.st_mode) ? ABX__IS_FOLDER
                                        : ABX__IS_SPECIAL;
  if (out->kind == ABX__IS_FOLDER) out->mode = status.st_mode & 07777;
  if (out->kind == ABX__IS_FILE) {
    out->mode = status.st_mode & 0777;
    out->executable = status.st_mode & S_IXUSR;
  }
  if (!abx__has_content(out)) return 0;

  abx__opened opened = {0};
  int rc = open_content_at(folder, name, &opened, error);
  if (rc == 0) rc = abx__pour(&opened.content, -1, out, error);
  out->size = opened.content.size;
  abx__opened_close(&opened);
  return rc;
}

int abx__look(int root, const char *path, abx__state *out, abx__error *error) {
  *out = (abx__state){0};
  int folder = abx__open_folder(root, path, abx__parent_len(path));
  if (folder < 0) {
    if (errno == ENOENT || errno == ENOTDIR) return 0;
    return abx__fail_errno(error, "cannot look at %s", ABX__SHOWN(path));
  }
  int rc = abx__look_at(folder, abx__last_name(path), out, error);
  close(folder);
  return rc;
}

int abx__each_name(int folder, int (*each)(void *user, int folder, const char *name), void *user) {
  int fd = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  DIR *listing = fd < 0 ? NULL : fdopendir(fd);
  if (!listing) {
    abx__close(&fd);
    return -1;
  }
  int rc = 0;
  while (rc == 0) {
    errno = 0;
    const struct dirent *entry = readdir(listing);
    if (!entry) {
      rc = errno ? -1 : 0;
      break;
    }
    if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
      rc = each(user, folder, entry->d_name);
  }
  int number = errno;
  closedir(listing);
  errno = number;
  return rc;
}
