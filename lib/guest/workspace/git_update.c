/* Changes files of a repository together, under git's own locks, so that a git which is running in
 * the box is neither disturbed nor overwritten. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "guest/workspace/workspace.h"

enum { LOCK_TRIES = 20, LOCK_PAUSE_US = 50000 };

typedef struct update {
  guest_workspace *workspace;
  abx__buf locked; /* each a path, and a u8 of ABX__UPDATE_* */
  abx__buf logs;   /* each a path, and a blob to append */
  bool refused;
  abx__error *error;
} update;

static const char *own_name(const char *path) {
  return strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
}

static const char *lock_name(const char *path, char out[PATH_MAX]) {
  return abx__path(out, NULL, "%s.lock", own_name(path)) < 0 ? "" : out;
}

static int receive_bytes(update *self, abx__buf *out) {
  for (;;) {
    abx__cur piece;
    int kind = abx__transfer_receive(&self->workspace->channel, &piece, self->error);
    if (kind != ABX__FILES_DATA)
      return kind < 0 ? kind : out->bad ? abx__fail_memory(self->error) : 0;
    abx__buf_add(out, piece.at, piece.left);
  }
}

/* Takes `fd`. */
static int fill(const update *self, int fd, abx__cur bytes) {
  struct stat owner;
  bool done = fd >= 0 && fstat(self->workspace->root, &owner) == 0 &&
              fchown(fd, owner.st_uid, owner.st_gid) == 0 &&
              abx__write_all(fd, bytes.at, bytes.left) == 0;
  abx__close(&fd);
  return done ? 0 : -1;
}

static int take_lock(int folder, const char *name) {
  for (int tries = 1;; tries++) {
    int fd = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (fd >= 0 || errno != EEXIST || tries == LOCK_TRIES) return fd;
    usleep(LOCK_PAUSE_US);
  }
}

static bool holds(int folder, const char *name, const abx__buf *expected) {
  abx__buf now = {0};
  guest_workspace_read(folder, name, &now);
  bool same = now.len == expected->len && (!now.len || !memcmp(now.data, expected->data, now.len));
  abx__buf_free(&now);
  return same;
}

/* Git distrusts the entries of an index that are as new as the file, and must go on doing so. */
static void keep_time(int folder, const char *name, const char *lock) {
  struct stat old;
  if (fstatat(folder, name, &old, AT_SYMLINK_NOFOLLOW) == 0)
    utimensat(folder, lock, (struct timespec[]){old.st_atim, old.st_mtim}, AT_SYMLINK_NOFOLLOW);
}

static int prepare(update *self, const char *path, uint8_t action, const abx__buf *expected,
                   const abx__buf *content) {
  char lock[PATH_MAX];
  int folder = guest_workspace_open_parent(self->workspace, path, true);
  int fd = folder < 0 ? -1 : take_lock(folder, lock_name(path, lock)), rc = 0;
  if (fd >= 0) {
    abx__buf_string(&self->locked, path);
    abx__buf_u8(&self->locked, action);
    if (fill(self, fd, abx__cur_of(content->data, content->len)) < 0)
      rc = abx__fail_errno(self->error, "cannot write %s in the guest", ABX__SHOWN(path));
    if (abx__ends_with(path, ".git/index")) keep_time(folder, own_name(path), lock);
  }
  self->refused = fd < 0 || !holds(folder, own_name(path), expected);
  abx__close(&folder);
  return rc;
}

static int take_one(update *self, abx__cur body) {
  char path[PATH_MAX];
  abx__buf expected = {0}, content = {0};
  snprintf(path, sizeof path, "%s", abx__cur_string(&body));
  uint8_t action = abx__cur_u8(&body);
  int rc = receive_bytes(self, &expected);
  if (rc == 0) rc = receive_bytes(self, &content);
  if (rc == 0 && action == ABX__UPDATE_APPEND) {
    abx__buf_string(&self->logs, path);
    abx__buf_blob(&self->logs, content.data, content.len);
  } else if (rc == 0 && !self->refused) {
    rc = prepare(self, path, action, &expected, &content);
  }
  abx__buf_free(&expected);
  abx__buf_free(&content);
  return rc;
}

/* Returns whether every change was made. */
static bool release(const update *self, bool commit) {
  bool whole = commit;
  for (abx__cur each = abx__cur_of(self->locked.data, self->locked.len); each.left && !each.bad;) {
    char lock[PATH_MAX];
    const char *path = abx__cur_string(&each), *name = own_name(path);
    uint8_t action = abx__cur_u8(&each);
    int folder = guest_workspace_open_parent(self->workspace, path, false);
    lock_name(path, lock);
    if (commit && action == ABX__UPDATE_DELETE) unlinkat(folder, name, 0);
    bool writes = commit && action == ABX__UPDATE_WRITE;
    if (writes) unlinkat(folder, name, AT_REMOVEDIR); /* left by a deleted ref beneath it */
    if (!writes || renameat(folder, lock, folder, name) != 0) {
      whole &= !writes;
      unlinkat(folder, lock, 0);
    }
    abx__close(&folder);
  }
  return whole;
}

/* A reflog that cannot be written is no reason to fail. */
static void append_logs(const update *self) {
  for (abx__cur each = abx__cur_of(self->logs.data, self->logs.len); each.left && !each.bad;) {
    const char *path = abx__cur_string(&each);
    int folder = guest_workspace_open_parent(self->workspace, path, true);
    int flags = O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    fill(self, openat(folder, own_name(path), flags, 0644), abx__cur_blob(&each));
    abx__close(&folder);
  }
}

int guest_workspace_update(guest_workspace *workspace, abx__cur first, abx__error *error) {
  update self = {.workspace = workspace, .error = error};
  abx__cur body = first;
  umask(022);
  /* No ref may reach the disk before the objects that it names. */
  syncfs(workspace->root);
  int rc = ABX__FILES_UPDATE;
  while (rc == ABX__FILES_UPDATE && (rc = take_one(&self, body)) == 0)
    rc = abx__transfer_receive(&workspace->channel, &body, error);
  uint8_t done = release(&self, rc >= 0 && !self.refused && !self.locked.bad);
  if (done) append_logs(&self);
  if (done) syncfs(workspace->root);
  abx__buf_free(&self.locked);
  abx__buf_free(&self.logs);
  if (rc >= 0) abx__transfer_send(&workspace->channel, ABX__FILES_VERDICTS, &done, 1);
  return rc < 0 ? rc : 0;
}
