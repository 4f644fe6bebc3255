/* Makes folders and files in a root that an earlier run may have changed in any way. Nothing else
 * runs in the guest yet, so there are no races. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fs.h"
#include "guest/host_file.h"
#include "guest/root/root.h"

enum { MAX_LINKS = 8, FOLDER_FLAGS = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC };

static int fail_with(int number) {
  errno = number;
  return -1;
}

/* What is in the home is the user's, and anything else belongs to whoever owns its folder. */
static int owner_of(const guest_root *root, int folder, const char *path, struct stat *out) {
  if (!root->home || !abx__path_within(path, root->home)) return fstat(folder, out);
  out->st_uid = root->uid;
  out->st_gid = root->gid;
  return 0;
}

static bool is_image_link(const guest_root *root, int folder, const char *path, const char *name,
                          char text[PATH_MAX]) {
  char original[PATH_MAX], image_path[PATH_MAX];
  ssize_t len = readlinkat(folder, name, text, PATH_MAX - 1);
  if (len <= 0 || !root->image || abx__path(image_path, NULL, "%s%s", root->image, path) < 0)
    return false;
  text[len] = '\0';
  return readlink(image_path, original, sizeof original) == len &&
         memcmp(original, text, (size_t)len) == 0;
}

static int make_folder(const guest_root *root, int parent, const char *path, const char *name) {
  struct stat owner;
  if (owner_of(root, parent, path, &owner) != 0 || mkdirat(parent, name, 0755) != 0) return -1;
  if ((owner.st_uid || owner.st_gid) && fchownat(parent, name, owner.st_uid, owner.st_gid, 0) != 0)
    return -1;
  return openat(parent, name, FOLDER_FLAGS);
}

static int open_folder(const guest_root *root, const char *path, int links_left);

/* `path` ends in `name`. */
static int enter(const guest_root *root, int parent, const char *path, const char *name,
                 int links_left) {
  int fd = openat(parent, name, FOLDER_FLAGS);
  if (fd >= 0) return fd;
  if (errno == ENOENT) return make_folder(root, parent, path, name);
  if (errno != ENOTDIR && errno != ELOOP) return -1;

  char text[PATH_MAX], target[PATH_MAX];
  if (!is_image_link(root, parent, path, name, text)) {
    /* It may be someone's work, so it is kept. */
    snprintf(target, sizeof target, "%.240s.moved", name);
    return renameat(parent, name, parent, target) == 0 ? make_folder(root, parent, path, name) : -1;
  }
  if (links_left == 0) return fail_with(ELOOP);
  int kept = text[0] == '/' ? 0 : (int)(name - path);
  if (abx__path(target, NULL, "%.*s%s", kept, path, text) < 0) return fail_with(ENAMETOOLONG);
  return open_folder(root, target, links_left - 1);
}

static int open_folder(const guest_root *root, const char *path, int links_left) {
  char walked[PATH_MAX];
  if (strlen(path) >= sizeof walked) return fail_with(ENAMETOOLONG);
  int fd = open(GUEST_NEW_ROOT, FOLDER_FLAGS);
  for (size_t at = strspn(path, "/"); fd >= 0 && path[at]; at += strspn(path + at, "/")) {
    size_t end = at + strcspn(path + at, "/");
    memcpy(walked, path, end);
    walked[end] = '\0';
    int parent = fd;
    fd = enter(root, parent, walked, walked + at, links_left);
    abx__close(&parent);
    at = end;
  }
  return fd;
}

int guest_root_folder(const guest_root *root, const char *path) {
  return open_folder(root, path, MAX_LINKS);
}

/* A folder of a read-only mount, or on a full disk, stays as it is. */
int guest_root_open_way(const guest_root *root, const char *path) {
  char above[PATH_MAX];
  for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    if (abx__path(above, NULL, "%.*s", (int)(slash - path), path) < 0) return fail_with(EINVAL);
    struct stat status;
    int fd = guest_root_folder(root, above);
    if (fd < 0) return -1;
    mode_t needed = strchr(slash + 1, '/') ? S_IXOTH : S_IXOTH | S_IWOTH;
    if (fstat(fd, &status) == 0 && status.st_uid != root->uid &&
        (status.st_mode & needed) != needed)
      (void)!(needed & S_IWOTH ? fchownat(fd, ".", root->uid, root->gid, 0)
                               : fchmodat(fd, ".", status.st_mode | needed, 0));
    close(fd);
  }
  return 0;
}

/* A file that is right already costs no write, which also lets a full disk start. */
static bool is_up_to_date(int folder, const char *name, const struct stat *found,
                          abx__cur content) {
  if ((size_t)found->st_size != content.left) return false;
  int fd = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
  uint8_t *data = malloc(content.left + 1);
  bool same = fd >= 0 && data && abx__read_full(fd, data, content.left) == found->st_size &&
              memcmp(data, content.at, content.left) == 0;
  free(data);
  abx__close(&fd);
  return same;
}

static int write_afresh(const guest_root *root, int folder, const char *path, const char *name,
                        mode_t mode, abx__cur content) {
  struct stat owner, found;
  if (owner_of(root, folder, path, &owner) != 0) return -1;
  if (fstatat(folder, name, &found, AT_SYMLINK_NOFOLLOW) == 0) {
    if (found.st_mode == (S_IFREG | mode) && found.st_uid == owner.st_uid && found.st_nlink == 1 &&
        is_up_to_date(folder, name, &found, content))
      return 0;
    if (unlinkat(folder, name, S_ISDIR(found.st_mode) ? AT_REMOVEDIR : 0) != 0) return -1;
  }
  int fd = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (fd < 0) return -1;
  int rc = abx__write_all(fd, content.at, content.left);
  if (rc == 0 && (owner.st_uid || owner.st_gid)) rc = fchown(fd, owner.st_uid, owner.st_gid);
  abx__close(&fd);
  return rc < 0 ? -1 : 0;
}

static int open_parent(const guest_root *root, const char *path) {
  char above[PATH_MAX];
  const char *slash = strrchr(path, '/');
  if (!slash || abx__path(above, NULL, "%.*s", (int)(slash - path), path) < 0)
    return fail_with(EINVAL);
  return guest_root_folder(root, above);
}

int guest_root_mount_point(const guest_root *root, const char *path) {
  int folder = open_parent(root, path);
  if (folder < 0) return -1;
  const char *name = strrchr(path, '/') + 1;
  struct stat found;
  bool is_there = fstatat(folder, name, &found, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(found.st_mode);
  int fd = is_there || (write_afresh(root, folder, path, name, 0644, abx__cur_of("", 0)) == 0 &&
                        guest_mark_host_file(folder, name) == 0)
               ? openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC)
               : -1;
  abx__close(&folder);
  return fd;
}

int guest_root_file(const guest_root *root, const char *path, mode_t mode, abx__cur content) {
  int folder = open_parent(root, path);
  if (folder < 0) return -1;
  int rc = write_afresh(root, folder, path, strrchr(path, '/') + 1, mode, content);
  abx__close(&folder);
  return rc;
}
