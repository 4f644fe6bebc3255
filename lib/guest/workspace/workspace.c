/* Serves the host's requests to the "workspace" service. */
#include "guest/workspace/workspace.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/mount.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "guest/guest.h"
#include "wire/root.h"

/* A private mount of the disk shares its files with the guest's own, but has none of its mounts. */
static int mount_disk(const char *device, bool read_only) {
  int context = (int)syscall(SYS_fsopen, "ext4", FSOPEN_CLOEXEC), mount = -1;
  if (context >= 0 &&
      syscall(SYS_fsconfig, context, FSCONFIG_SET_STRING, "source", device, 0) == 0 &&
      (!read_only || syscall(SYS_fsconfig, context, FSCONFIG_SET_FLAG, "ro", NULL, 0) == 0) &&
      syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0)
    mount = (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, MOUNT_ATTR_NOATIME);
  abx__close(&context);
  return mount;
}

static int mount_numbered(uint8_t disk) {
  char device[] = "/dev/vda";
  if (disk > 'z' - 'a') return -1;
  device[7] = (char)('a' + disk);
  int mount = mount_disk(device, false);
  return mount < 0 ? mount_disk(device, true) : mount; /* it may have been remounted so */
}

static int open_disk(guest_workspace *workspace, abx__cur request, abx__error *error) {
  uint8_t disk = abx__cur_u8(&request);
  workspace->copied_at = (int64_t)abx__cur_u64(&request);
  workspace->set_up_at = abx__cur_u64(&request);
  ABX__TRY(abx__path(workspace->at, error, "%s", abx__cur_string(&request)));
  int mount = mount_numbered(disk);
  int top = mount < 0 ? -1 : openat(mount, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  workspace->is_layer = top >= 0 && fgetxattr(top, ABX__LAYER_MARK, NULL, 0) > 0;
  workspace->root =
      workspace->is_layer ? openat(top, ABX__LAYER_UPPER, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : top;
  return workspace->root < 0 ? abx__fail_errno(error, "cannot open the workspace's disk") : 0;
}

bool guest_workspace_is_copy(const guest_workspace *workspace, const struct stat *status) {
  return status->st_ctim.tv_sec == workspace->copied_at && status->st_ctim.tv_nsec == 0;
}

bool guest_workspace_is_new(const guest_workspace *workspace, const struct stat *status) {
  return (uint64_t)status->st_ctim.tv_sec * 1000000000 + (uint64_t)status->st_ctim.tv_nsec >=
         workspace->set_up_at;
}

const char *guest_workspace_inside(const guest_workspace *workspace, const char *path) {
  const char *top = abx__path_within(path, workspace->at) ? workspace->at : ABX__SHORT_WORKSPACE;
  if (!abx__path_within(path, top) ||
      (top != workspace->at && abx__path_within(workspace->at, top)))
    return NULL;
  return path + strlen(top) + strspn(path + strlen(top), "/");
}

bool guest_workspace_read(int folder, const char *path, abx__buf *out) {
  struct stat status;
  int fd = openat(folder, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  bool is_file = fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
  uint8_t *room = is_file ? abx__buf_reserve(out, (size_t)status.st_size) : NULL;
  ssize_t got = room ? abx__read_full(fd, room, (size_t)status.st_size) : -1;
  if (got >= 0) abx__buf_commit(out, (size_t)got);
  abx__close(&fd);
  return got >= 0;
}

void guest_workspace_leftover(guest_workspace *workspace, int kind, const char *path) {
  abx__buf *record = abx__transfer_begin(&workspace->channel, ABX__FILES_LEFTOVER);
  abx__buf_u8(record, (uint8_t)kind);
  abx__buf_string(record, path);
  abx__transfer_end(&workspace->channel);
}

static int look_outside(guest_workspace *workspace, abx__cur request) {
  int layer = mount_numbered(abx__cur_u8(&request));
  guest_workspace_outside(workspace, layer, request);
  abx__close(&layer);
  return 0;
}

int guest_workspace_send(guest_workspace *workspace, const char *path, const char *as,
                         abx__error *error) {
  char target[PATH_MAX];
  struct stat status;
  ssize_t target_len = 0;
  int fd = -1;
  bool found = fstatat(workspace->root, path, &status, AT_SYMLINK_NOFOLLOW) == 0;
  if (found && S_ISLNK(status.st_mode)) {
    found = (target_len = readlinkat(workspace->root, path, target, sizeof target)) > 0;
  } else if (found) {
    if (!S_ISREG(status.st_mode)) return 0;
    fd = openat(workspace->root, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    /* Starting the write-back makes the next write through a mapping move the file's times. */
    if (fd >= 0) sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    found = fd >= 0 && fstat(fd, &status) == 0;
  }
  if (!found) {
    abx__close(&fd);
    if (errno == ENOENT || errno == ENOTDIR || errno == ELOOP || errno == EINVAL) return 0;
    return abx__fail_errno(error, "cannot read %s in the guest", ABX__SHOWN(path));
  }

  uint64_t size = (uint64_t)(fd < 0 ? target_len : status.st_size);
  abx__buf *record = abx__transfer_begin(&workspace->channel, ABX__FILES_FILE);
  abx__buf_string(record, as);
  abx__buf_u32(record, status.st_mode);
  abx__buf_u64(record, size);
  abx__buf_u64(record, abx__settled_stamp_of(&status, 0));
  abx__transfer_end(&workspace->channel);
  if (fd < 0) abx__transfer_send(&workspace->channel, ABX__FILES_DATA, target, size);
  int rc = fd >= 0 && abx__transfer_send_file(&workspace->channel, fd, size) < 0
               ? abx__fail_errno(error, "cannot read %s in the guest", ABX__SHOWN(path))
               : 0;
  abx__close(&fd);
  abx__transfer_send(&workspace->channel, ABX__FILES_END, NULL, 0);
  return rc < 0 ? rc : 1;
}

static void hand_over(int parent, const char *name, uid_t from, uid_t uid, gid_t gid) {
  struct stat status;
  if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) != 0) return;
  if (status.st_uid == from && fchownat(parent, name, uid, gid, AT_SYMLINK_NOFOLLOW) != 0) return;
  if (!S_ISDIR(status.st_mode)) return;
  DIR *folder = fdopendir(openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (!folder) return;
  for (struct dirent *entry; (entry = readdir(folder));)
    if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
      hand_over(dirfd(folder), entry->d_name, from, uid, gid);
  closedir(folder);
}

static int change_owner(guest_workspace *workspace, abx__cur request) {
  uid_t from = abx__cur_u32(&request), uid = abx__cur_u32(&request);
  hand_over(workspace->root, ".", from, uid, abx__cur_u32(&request));
  syncfs(workspace->root);
  return 0;
}

static bool is_overlay(const char *path) {
  struct statx status;
  struct statfs system;
  return statx(AT_FDCWD, path, 0, 0, &status) == 0 &&
         status.stx_attributes & STATX_ATTR_MOUNT_ROOT && statfs(path, &system) == 0 &&
         system.f_type == OVERLAYFS_SUPER_MAGIC;
}

/* An overlay does not notice a change to its layer. So while there is one, files are written
 * through a private copy of its mount. */
static int write_files(guest_workspace *workspace, abx__cur body, abx__error *error,
                       int (*write)(guest_workspace *, abx__cur, abx__error *)) {
  if (!workspace->is_layer || !is_overlay(workspace->at)) return write(workspace, body, error);
  int disk = workspace->root;
  int mount =
      (int)syscall(SYS_open_tree, AT_FDCWD, workspace->at, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
  workspace->root = mount < 0 ? -1 : openat(mount, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  int rc = workspace->root < 0 ? abx__fail_errno(error, "cannot open the workspace in the guest")
                               : write(workspace, body, error);
  abx__close(&workspace->root);
  abx__close(&mount);
  workspace->root = disk;
  return rc;
}

/* Returns 1 for a record that is only the start of a request. */
static int handle(guest_workspace *workspace, int kind, abx__cur body, abx__error *error) {
  switch (kind) {
    case ABX__FILES_DISK:
      ABX__TRY(open_disk(workspace, body, error));
      return 1;
    case ABX__FILES_RULES:
      abx__buf_add(&workspace->rules, body.at, body.left);
      return 1;
    case ABX__FILES_KNOWN:
      abx__buf_add(&workspace->known, body.at, body.left);
      return 1;
    case ABX__FILES_IN_BASELINE:
      abx__buf_add(&workspace->in_baseline, body.at, body.left);
      return 1;
    case ABX__FILES_NAMED:
      abx__buf_add(&workspace->named, body.at, body.left);
      return 1;
    case ABX__FILES_SCAN:
      return guest_workspace_scan(workspace, abx__cur_u8(&body), error);
    case ABX__FILES_OUTSIDE:
      return look_outside(workspace, body);
    case ABX__FILES_PUT:
      return write_files(workspace, body, error, guest_workspace_put);
    case ABX__FILES_OBJECTS:
      return guest_workspace_objects(workspace, abx__cur_string(&body), error);
    case ABX__FILES_GET:
      return guest_workspace_get(workspace, body, error);
    case ABX__FILES_UPDATE:
      return write_files(workspace, body, error, guest_workspace_update);
    case ABX__FILES_OWNER:
      return change_owner(workspace, body);
    case ABX__FILES_CHECKPOINT:
      guest_workspace_checkpoint(workspace, abx__cur_u32(&body));
      return 0;
    case ABX__FILES_PROBE:
      return guest_workspace_probe(workspace, error);
    default:
      return abx__fail(error, ABX_EPROTO, "the guest does not know the file request %d", kind);
  }
}

static int serve(abx__cur request, int fd, abx__error *error) {
  (void)request;
  /* A walk holds each folder on its way open. */
  setrlimit(RLIMIT_NOFILE, &(struct rlimit){PATH_MAX, PATH_MAX});
  guest_workspace workspace = {.channel = {.fd = fd}, .root = -1};
  for (;;) {
    abx__cur body;
    int rc = abx__transfer_receive(&workspace.channel, &body, error);
    if (rc == ABX_ESTALE) {
      *error = (abx__error){0};
      return 0;
    }
    if (rc >= 0) rc = handle(&workspace, rc, body, error);
    if (rc < 0) return rc;
    if (rc == 0) abx__transfer_send(&workspace.channel, ABX__FILES_END, NULL, 0);
  }
}

GUEST_SERVICE(workspace, .name = "workspace", .run = serve);
