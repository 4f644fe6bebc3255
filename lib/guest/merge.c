/* Implements the service "merge", which adds what a box wrote on a copy of a volume to the volume.
 *
 * Its request is u8 the volume's disk, and then for each copy u8 its disk, u64 `since` and u64
 * `base` (box/parts/volumes.h). No file's content is lost: where both have changed one, the
 * volume's keeps the name and the copy's goes beside it. Nothing else runs in this VM, and no link
 * is followed. To merge a copy twice does no harm. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "guest/guest.h"

#define VOLUME "/.volume"
#define COPY "/.copy"
#define DRAFT ".agentbox-merging"

enum { PIECE = 128 * 1024, FOLDER = O_RDONLY | O_DIRECTORY | O_NOFOLLOW };

/* An SQLite database and its logs only make sense together, so they go as one. */
static const char *const endings[] = {"", "-wal", "-shm", "-journal"};

typedef struct merging {
  int from, to; /* folders */
  time_t since, base;
} merging;

static bool look(int folder, const char *name, struct stat *status) {
  return fstatat(folder, name, status, AT_SYMLINK_NOFOLLOW) == 0;
}

static const char *next_name(DIR *folder) {
  for (const struct dirent *entry; (entry = readdir(folder));)
    if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0) return entry->d_name;
  return NULL;
}

static bool changed_since(int parent, const char *name, time_t since) {
  struct stat status;
  if (!look(parent, name, &status)) return false;
  bool changed = status.st_ctime >= since;
  DIR *folder = S_ISDIR(status.st_mode) ? fdopendir(openat(parent, name, FOLDER)) : NULL;
  for (const char *child; !changed && folder && (child = next_name(folder));)
    changed = changed_since(dirfd(folder), child, since);
  if (folder) closedir(folder);
  return changed;
}

/* Whether the file in `longer` starts with all of the one in `shorter`, as a log that grew does. */
static bool extends(int longer, int shorter, const char *name) {
  static uint8_t pieces[2][PIECE];
  int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK;
  int fds[] = {openat(shorter, name, flags), openat(longer, name, flags)};
  ssize_t len;
  while ((len = abx__read_full(fds[0], pieces[0], PIECE)) > 0)
    if (abx__read_full(fds[1], pieces[1], (size_t)len) != len ||
        memcmp(pieces[0], pieces[1], (size_t)len) != 0)
      break;
  bool extended = len == 0 && fds[1] >= 0;
  abx__close(&fds[0]);
  abx__close(&fds[1]);
  return extended;
}

static bool copy_facts(int folder, const char *name, const struct stat *status) {
  struct timespec times[] = {status->st_atim, status->st_mtim};
  return fchownat(folder, name, status->st_uid, status->st_gid, AT_SYMLINK_NOFOLLOW) == 0 &&
         (S_ISLNK(status->st_mode) || fchmodat(folder, name, status->st_mode & 07777, 0) == 0) &&
         utimensat(folder, name, times, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool write_draft(merging self, const char *name, const struct stat *status) {
  static uint8_t piece[PIECE];
  ssize_t len;
  if (S_ISLNK(status->st_mode)) {
    if ((len = readlinkat(self.from, name, (char *)piece, PIECE - 1)) < 0) return false;
    piece[len] = '\0';
    return symlinkat((char *)piece, self.to, DRAFT) == 0;
  }
  int from = openat(self.from, name, O_RDONLY | O_NOFOLLOW);
  int to = openat(self.to, DRAFT, O_WRONLY | O_CREAT | O_EXCL, 0600);
  for (off_t at = 0; (len = abx__read_full(from, piece, PIECE)) > 0; at += len)
    if (abx__write_sparse(to, piece, (size_t)len, at, (size_t)status->st_blksize) < 0) break;
  bool written = len == 0 && ftruncate(to, status->st_size) == 0;
  abx__close(&from);
  abx__close(&to);
  return written;
}

static int copy_file(merging self, const char *name, const char *as, abx__error *error) {
  struct stat status;
  if (!look(self.from, name, &status)) {
    unlinkat(self.to, as, 0); /* a log that belongs to the database that was replaced */
    return 0;
  }
  if (!S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode)) return 0;
  unlinkat(self.to, DRAFT, 0);
  if (write_draft(self, name, &status) && copy_facts(self.to, DRAFT, &status) &&
      renameat(self.to, DRAFT, self.to, as) == 0)
    return 0;
  int rc = abx__fail_errno(error, "cannot copy %s", name);
  unlinkat(self.to, DRAFT, 0);
  return rc;
}

/* The same for each try, and short enough for an ending. */
static void name_beside(merging self, const char *name, char out[NAME_MAX + 1]) {
  struct stat status = {0};
  look(self.from, name, &status);
  snprintf(out, NAME_MAX + 1, "conflict-%lld%09ld.%.190s", (long long)status.st_ctime,
           status.st_ctim.tv_nsec, name);
}

static bool is_log_of_another(merging self, const char *name) {
  char database[NAME_MAX + 1];
  struct stat status;
  for (size_t i = 1; i < ABX__COUNT(endings); i++) {
    if (!abx__ends_with(name, endings[i])) continue;
    snprintf(database, sizeof database, "%.*s", (int)(strlen(name) - strlen(endings[i])), name);
    return look(self.from, database, &status) && S_ISREG(status.st_mode);
  }
  return false;
}

static int merge_file(merging self, const char *name, abx__error *error) {
  char member[PATH_MAX], as[PATH_MAX], beside[NAME_MAX + 1];
  struct stat status;
  bool is_news = false, conflicts = false;
  if (is_log_of_another(self, name)) return 0;
  for (size_t i = 0; i < ABX__COUNT(endings); i++) {
    snprintf(member, sizeof member, "%s%s", name, endings[i]);
    is_news |= changed_since(self.from, member, self.since) && !extends(self.to, self.from, member);
    conflicts |= look(self.to, member, &status) &&
                 (S_ISDIR(status.st_mode) ||
                  (status.st_ctime >= self.base && !extends(self.from, self.to, member)));
  }
  name_beside(self, name, beside);
  for (size_t i = 0; is_news && i < ABX__COUNT(endings); i++) {
    snprintf(member, sizeof member, "%s%s", name, endings[i]);
    snprintf(as, sizeof as, "%s%s", conflicts ? beside : name, endings[i]);
    ABX__TRY(copy_file(self, member, as, error));
  }
  return 0;
}

/* One that the volume lacks comes whole, since a rename leaves the times of what it holds. */
static int merge_folder(merging self, const char *name, abx__error *error) {
  char beside[NAME_MAX + 1];
  struct stat status, there;
  const char *as = name;
  bool is_there = look(self.to, name, &there) && S_ISDIR(there.st_mode);
  if (!is_there && !changed_since(self.from, name, self.since)) return 0;
  if (!is_there && mkdirat(self.to, name, 0700) != 0) {
    name_beside(self, name, beside);
    mkdirat(self.to, as = beside, 0700);
  }
  merging inner = {openat(self.from, name, FOLDER), openat(self.to, as, FOLDER),
                   is_there ? self.since : 0, self.base};
  DIR *folder = inner.to < 0 ? NULL : fdopendir(inner.from);
  if (!folder || fstat(inner.from, &status) != 0 ||
      (!is_there && !copy_facts(self.to, as, &status)))
    return abx__fail_errno(error, "cannot copy %s", name);
  for (const char *child; (child = next_name(folder));) {
    if (!look(inner.from, child, &status)) return abx__fail_errno(error, "cannot read %s", child);
    ABX__TRY((S_ISDIR(status.st_mode) ? merge_folder : merge_file)(inner, child, error));
  }
  closedir(folder);
  close(inner.to);
  return 0;
}

static int open_disk(uint8_t disk, const char *at, int *fd, abx__error *error) {
  mkdir(at, 0700);
  if (guest_mount_disk(disk, at, false) == 0 && (*fd = open(at, FOLDER)) >= 0) return 0;
  return abx__fail_errno(error, "cannot mount it");
}

static int merge(abx__cur request, int fd, abx__error *error) {
  (void)fd;
  merging self = {-1, -1};
  setrlimit(RLIMIT_NOFILE, &(struct rlimit){PATH_MAX, PATH_MAX});
  ABX__TRY(open_disk(abx__cur_u8(&request), VOLUME, &self.to, error));
  int rc = 0;
  while (rc == 0 && request.left) {
    rc = open_disk(abx__cur_u8(&request), COPY, &self.from, error);
    self.since = (time_t)abx__cur_u64(&request);
    self.base = (time_t)abx__cur_u64(&request);
    if (rc == 0) rc = merge_folder(self, ".", error);
    abx__close(&self.from);
    umount2(COPY, MNT_DETACH);
  }
  if (syncfs(self.to) != 0 && rc == 0) rc = abx__fail_errno(error, "cannot write the volume");
  close(self.to);
  umount2(VOLUME, MNT_DETACH);
  return rc;
}

GUEST_SERVICE(merge, .name = "merge", .run = merge);
