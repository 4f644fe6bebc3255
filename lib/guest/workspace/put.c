/* Puts the host's files in place, each only if the guest's is still what the host expects. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "guest/workspace/workspace.h"

static const char draft_name[] = ".agentbox-incoming", unnamed_name[] = ".agentbox-unnamed";

typedef struct put {
  guest_workspace *workspace;
  const struct stat *owner;
  char path[PATH_MAX];
  const char *name;
  mode_t expected_mode, mode; /* git's; 0 for none */
  int parent, old_fd, new_fd;
  bool has_draft; /* the new file has a name at the top */
  struct stat old;
  bool if_different, exists, matches;
  abx__buf old_target, new_target;
  uint64_t compared;
  abx__error *error;
} put;

int guest_workspace_open_parent(const guest_workspace *workspace, const char *path, bool make) {
  char parts[PATH_MAX], *part = parts;
  struct stat owner = {0};
  if (make && fstat(workspace->root, &owner) != 0) return -1;
  snprintf(parts, sizeof parts, "%s", path);
  int folder = fcntl(workspace->root, F_DUPFD_CLOEXEC, 0);
  for (char *slash; folder >= 0 && (slash = strchr(part, '/')); part = slash + 1) {
    *slash = '\0';
    bool made = make && mkdirat(folder, part, 0755) == 0;
    int next = openat(folder, part, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (made && fchown(next, owner.st_uid, owner.st_gid) != 0) abx__close(&next);
    abx__close(&folder);
    folder = next;
  }
  return folder;
}

static void look_at_old(put *self) {
  self->parent = guest_workspace_open_parent(self->workspace, self->path, false);
  self->exists = self->parent >= 0 &&
                 fstatat(self->parent, self->name, &self->old, AT_SYMLINK_NOFOLLOW) == 0 &&
                 !S_ISDIR(self->old.st_mode);
  mode_t mode = self->old.st_mode;
  if (!self->exists) {
    self->matches = self->expected_mode == 0;
  } else if (S_ISLNK(mode) && S_ISLNK(self->expected_mode)) {
    char target[PATH_MAX];
    ssize_t len = readlinkat(self->parent, self->name, target, sizeof target);
    if ((self->matches = len > 0)) abx__buf_add(&self->old_target, target, (size_t)len);
  } else if (S_ISREG(mode) && S_ISREG(self->expected_mode)) {
    self->old_fd = openat(self->parent, self->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    self->matches = self->old_fd >= 0 && (mode & S_IXUSR) == (self->expected_mode & S_IXUSR);
  }
}

static bool has_bytes(const put *self, abx__cur piece) {
  static uint8_t found[ABX__FILES_MAX];
  return pread(self->old_fd, found, piece.left, (off_t)self->compared) == (ssize_t)piece.left &&
         memcmp(found, piece.at, piece.left) == 0;
}

static int compare_piece(put *self, abx__cur piece) {
  if (self->matches && self->old_fd >= 0)
    self->matches = piece.at ? has_bytes(self, piece)
                             : abx__reads_as_zeros(self->old_fd, self->compared, piece.left);
  else if (self->matches)
    self->matches = piece.at && self->compared + piece.left <= self->old_target.len &&
                    memcmp(self->old_target.data + self->compared, piece.at, piece.left) == 0;
  self->compared += piece.left;
  return 0;
}

static int fail_write(put *self) {
  return abx__fail_errno(self->error, "cannot write %s in the guest", ABX__SHOWN(self->path));
}

static int store_piece(put *self, abx__cur piece) {
  if (S_ISLNK(self->mode) && piece.at) abx__buf_add(&self->new_target, piece.at, piece.left);
  if (self->new_fd < 0) return 0;
  return abx__write_part(self->new_fd, piece.at, piece.left) < 0 ? fail_write(self) : 0;
}

static int each_piece(put *self, int (*take)(put *self, abx__cur piece)) {
  for (;;) {
    abx__cur piece;
    int kind = abx__transfer_receive(&self->workspace->channel, &piece, self->error);
    if (!abx__transfer_is_part(kind, &piece)) return kind < 0 ? kind : 0;
    ABX__TRY(take(self, piece));
  }
}

static int start_new_file(put *self) {
  mode_t mode = self->old_fd >= 0 ? self->old.st_mode & 0666 : 0644;
  if (self->mode & S_IXUSR) mode |= (mode & 0444) >> 2 | S_IXUSR;
  self->new_fd = openat(self->workspace->root, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
  if (self->new_fd < 0 && errno == EOPNOTSUPP) { /* on an overlay */
    unlinkat(self->workspace->root, unnamed_name, 0);
    self->new_fd =
        openat(self->workspace->root, unnamed_name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600);
    self->has_draft = self->new_fd >= 0;
  }
  if (self->new_fd < 0 || fchown(self->new_fd, self->owner->st_uid, self->owner->st_gid) != 0 ||
      fchmod(self->new_fd, mode) != 0)
    return fail_write(self);
  return 0;
}

static int give_name(put *self, const char *name) {
  if (self->has_draft) return linkat(self->workspace->root, unnamed_name, self->parent, name, 0);
  if (self->new_fd >= 0) return linkat(self->new_fd, "", self->parent, name, AT_EMPTY_PATH);
  if (!self->new_target.data || symlinkat((char *)self->new_target.data, self->parent, name) != 0)
    return -1;
  return fchownat(self->parent, name, self->owner->st_uid, self->owner->st_gid,
                  AT_SYMLINK_NOFOLLOW);
}

static bool still_the_same(put *self) {
  struct stat now;
  return fstatat(self->parent, self->name, &now, AT_SYMLINK_NOFOLLOW) == 0 &&
         abx__stamp_of(&now) == abx__stamp_of(&self->old);
}

static bool create(put *self) {
  if (self->parent < 0 &&
      (self->parent = guest_workspace_open_parent(self->workspace, self->path, true)) < 0)
    return false;
  unlinkat(self->parent, self->name, AT_REMOVEDIR); /* an empty folder gives way */
  return give_name(self, self->name) == 0;
}

static bool replace(put *self) {
  unlinkat(self->parent, draft_name, 0);
  bool done = give_name(self, draft_name) == 0 && still_the_same(self) &&
              renameat(self->parent, draft_name, self->parent, self->name) == 0;
  if (!done) unlinkat(self->parent, draft_name, 0);
  return done;
}

/* Folders that this leaves empty go too, as with git. */
static bool remove_old(put *self) {
  if (!self->exists) return true;
  if (!still_the_same(self) || unlinkat(self->parent, self->name, 0) != 0) return false;
  for (char *slash; (slash = strrchr(self->path, '/'));) {
    *slash = '\0';
    if (unlinkat(self->workspace->root, self->path, AT_REMOVEDIR) != 0) break;
  }
  return true;
}

/* Watchers wait for the events of an ordinary write, which linking and renaming do not raise. */
static void announce(put *self) {
  int fd = openat(self->parent, self->name, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (fd >= 0) futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, {.tv_nsec = UTIME_NOW}});
  abx__close(&fd);
}

/* Returns whether it was done, or an error. */
static int put_one(put *self) {
  look_at_old(self);
  ABX__TRY(each_piece(self, compare_piece));
  if (self->exists && self->compared != (uint64_t)self->old.st_size) self->matches = false;
  if (self->if_different) self->matches = !self->matches;
  if (self->matches && S_ISREG(self->mode)) ABX__TRY(start_new_file(self));
  ABX__TRY(each_piece(self, store_piece));
  if (!self->matches) return false;
  if (self->mode == 0) return remove_old(self);
  bool done = self->exists ? replace(self) : create(self);
  if (!done && (errno == ENOSPC || errno == EROFS)) return fail_write(self);
  abx__close(&self->new_fd);
  if (done && S_ISREG(self->mode)) announce(self);
  return done;
}

int guest_workspace_put(guest_workspace *workspace, abx__cur first, abx__error *error) {
  struct stat owner;
  if (fstat(workspace->root, &owner) != 0) return abx__fail_errno(error, "cannot read the disk");
  umask(022);
  abx__buf verdicts = {0};
  abx__cur body = first;
  for (int kind = ABX__FILES_PUT; kind == ABX__FILES_PUT;) {
    put self = {
        .workspace = workspace, .owner = &owner, .old_fd = -1, .new_fd = -1, .error = error};
    snprintf(self.path, sizeof self.path, "%s", abx__cur_string(&body));
    self.name = strrchr(self.path, '/') ? strrchr(self.path, '/') + 1 : self.path;
    self.expected_mode = abx__cur_u32(&body);
    self.mode = abx__cur_u32(&body);
    self.if_different = abx__cur_u8(&body);
    int done = put_one(&self);
    if (self.has_draft) unlinkat(workspace->root, unnamed_name, 0);
    abx__close(&self.parent);
    abx__close(&self.old_fd);
    abx__close(&self.new_fd);
    abx__buf_free(&self.old_target);
    abx__buf_free(&self.new_target);
    if (done < 0) return done;
    abx__buf_u8(&verdicts, (uint8_t)done);
    if ((kind = abx__transfer_receive(&workspace->channel, &body, error)) < 0) return kind;
  }
  abx__transfer_send(&workspace->channel, ABX__FILES_VERDICTS, verdicts.data, verdicts.len);
  abx__buf_free(&verdicts);
  return 0;
}
