/* Builds the root from the host's steps (wire/root.h) and switches the agent to it.
 *
 * Most steps run in a child, since they wait on FUSE, which the agent itself serves. The new root
 * is moved over the old one before the agent enters it. A plain chroot would do for commands, but
 * the kernel refuses user namespaces and pivot_root inside one. */
#include "guest/root/root.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "guest/boot/boot.h"
#include "guest/host_file.h"
#include "wire/root.h"

#define LAYER_FOLDER "/.layer"
#define RUN_FOLDER "/.run"
#define STAGE_FOLDER "/.root"
#define WORKSPACE_FOLDER "/.workspace"
#define COPIES_FOLDER "/.copies"
#define LAYER_OPTIONS "redirect_dir=on,index=off,metacopy=off,xino=on"

enum { BLOCKS_TO_START = 256 };

static guest_root new_root;
static bool is_premounted;

static void mount_new(const char *type, const char *folder, const char *options) {
  mkdir(folder, 0755);
  if (mount(type, folder, type, MS_NOSUID, options) != 0 && errno != EBUSY)
    guest_die("cannot mount %s on %s: %s", type, folder, strerror(errno));
}

/* What is the same in every box. */
static void mount_common(void) {
  static const char *const links[][2] = {{"/proc/self/fd", "/dev/fd"},
                                         {"/proc/self/fd/0", "/dev/stdin"},
                                         {"/proc/self/fd/1", "/dev/stdout"},
                                         {"/proc/self/fd/2", "/dev/stderr"}};
  mount_new("devpts", "/dev/pts", "gid=5,mode=620,ptmxmode=666");
  mount_new("tmpfs", "/dev/shm", "mode=1777");
  mount_new("cgroup2", "/sys/fs/cgroup", NULL);
  mount_new("tmpfs", RUN_FOLDER, "mode=755");
  mkdir(RUN_FOLDER "/lock", 0755);
  chmod(RUN_FOLDER "/lock", 01777);
  chmod("/dev/fuse", 0666);
  for (size_t i = 0; i < ABX__COUNT(links); i++)
    if (symlink(links[i][0], links[i][1]) != 0 && errno != EEXIST)
      guest_die("cannot make %s: %s", links[i][1], strerror(errno));
  mkdir(LAYER_FOLDER, 0755);
  mkdir(STAGE_FOLDER, 0755);
}

GUEST_EARLY(root, .run = mount_common);

/* The options keep ext4 from reading and zeroing a whole sparse disk in the background. With
 * `discard` the host gets back the space of what is deleted or replaced. */
int guest_mount_disk(uint8_t disk, const char *folder, bool read_only) {
  char device[] = "/dev/vda";
  device[sizeof device - 2] = (char)('a' + disk);
  unsigned long flags = MS_NOATIME | (read_only ? MS_RDONLY : 0);
  static const char options[] = "discard,noinit_itable,no_prefetch_block_bitmaps";
  if (mount(device, folder, "ext4", flags, options) == 0) return 0;
  if (errno == EINVAL && mount(device, folder, "ext4", flags, "discard,noinit_itable") == 0)
    return 0;
  /* A read-only disk cannot replay the journal of an earlier, writable run. */
  return read_only ? mount(device, folder, "ext4", flags, "noload") : -1;
}

/* ext4 keeps some blocks back even from root. On a full layer, let a few go, so that the box can
 * start and its user can delete something. */
static void make_room(uint8_t disk, const char *folder) {
  struct statfs space;
  if (statfs(folder, &space) != 0 || space.f_bavail >= BLOCKS_TO_START) return;
  char setting[64];
  snprintf(setting, sizeof setting, "/sys/fs/ext4/vd%c/reserved_clusters", 'a' + disk);
  int fd = open(setting, O_WRONLY | O_CLOEXEC);
  unsigned long blocks = ABX__MIN(space.f_bfree, 4096);
  if (fd >= 0) dprintf(fd, "%lu", blocks - ABX__MIN(blocks / 2, BLOCKS_TO_START));
  abx__close(&fd);
}

/* Mounts on a folder of the new root. The child's working folder names the place. */
static int enter_folder(const guest_root *root, const char *path) {
  int fd = guest_root_folder(root, path);
  int rc = fd < 0 ? -1 : fchdir(fd);
  abx__close(&fd);
  return rc;
}

static int bind_folder(const guest_root *root, const char *source, const char *path) {
  return enter_folder(root, path) == 0 ? mount(source, ".", NULL, MS_BIND | MS_REC, NULL) : -1;
}

static int raise_root(const guest_root *root, abx__error *error) {
  static const char *const folders[][2] = {
      {"/dev", "/dev"}, {"/proc", "/proc"}, {"/sys", "/sys"}, {RUN_FOLDER, "/run"}};
  if (mount(STAGE_FOLDER, "/", NULL, MS_MOVE, NULL) != 0)
    return abx__fail_errno(error, "cannot switch the guest's root");
  /* A stored image keeps its own /run, as in Docker: its daemons expect their folders there. */
  for (size_t i = 0; i < ABX__COUNT(folders) - root->has_base; i++)
    if (bind_folder(root, folders[i][0], folders[i][1]) != 0)
      return abx__fail_errno(error, "cannot mount %s in the guest", folders[i][1]);
  return 0;
}

static int empty_root(guest_root *root, abx__error *error) {
  if (mount("tmpfs", STAGE_FOLDER, "tmpfs", 0, "mode=755") != 0 ||
      mkdir(STAGE_FOLDER "/tmp", 01777) != 0)
    return abx__fail_errno(error, "cannot make the guest's root");
  return raise_root(root, error);
}

static int base_step(guest_root *root, abx__cur *steps, abx__error *error) {
  root->has_base = true;
  mkdir(ABX__BASE_FOLDER, 0755);
  if (guest_mount_disk(abx__cur_u8(steps), ABX__BASE_FOLDER, true) == 0) return 0;
  return abx__fail_errno(error, "cannot mount the image in the guest");
}

static int mount_layers(guest_root *root, uint8_t disk, abx__error *error) {
  if (guest_mount_disk(disk, LAYER_FOLDER, false) != 0)
    return abx__fail_errno(error,
                           "the box's system disk is damaged; its workspace can still be exported");
  make_room(disk, LAYER_FOLDER);
  char options[PATH_MAX];
  ABX__TRY(
      abx__path(options, error,
                "lowerdir=%s%s%s,upperdir=" LAYER_FOLDER "/" ABX__LAYER_UPPER
                ",workdir=" LAYER_FOLDER "/" ABX__LAYER_WORK "," LAYER_OPTIONS,
                access("/" ABX__RESIDENT_FOLDER, F_OK) == 0 ? "/" ABX__RESIDENT_FOLDER ":" : "",
                root->image, root->has_base ? ":" ABX__BASE_FOLDER : ""));
  if (root->has_base) root->image = ABX__BASE_FOLDER;
  if (mount("overlay", STAGE_FOLDER, "overlay", MS_NOATIME, options) != 0)
    return abx__fail_errno(error, "cannot mount the guest's root");
  return raise_root(root, error);
}

int guest_root_mount_blank(abx__error *error) {
  is_premounted = true;
  int rc = mount_layers(&(guest_root){.image = ABX__IMAGE_FOLDER}, 0, error);
  return chdir("/") == 0 ? rc : abx__fail_errno(error, "cannot leave the guest's root");
}

static int layered_root(guest_root *root, abx__cur *steps, abx__error *error) {
  uint8_t disk = abx__cur_u8(steps);
  root->image = abx__cur_string(steps);
  if (!is_premounted) return mount_layers(root, disk, error);
  steps->bad |= disk != 0 || root->has_base;
  return 0;
}

static int disk_step(const guest_root *root, abx__cur *steps, abx__error *error) {
  const char *path = abx__cur_string(steps);
  uint8_t disk = abx__cur_u8(steps);
  bool read_only = abx__cur_u8(steps);
  if (enter_folder(root, path) == 0 && guest_mount_disk(disk, ".", read_only) == 0) return 0;
  return abx__fail_errno(error, "cannot mount a disk at %s in the guest", path);
}

/* All of the workspace is one overlay. A mount for each dependency folder could not be removed or
 * renamed, and no link or rename could cross into it. */
static int layered_disk_step(const guest_root *root, abx__cur *steps, abx__error *error) {
  const char *path = abx__cur_string(steps);
  uint8_t disk = abx__cur_u8(steps);
  bool read_only = abx__cur_u8(steps);
  const char *lower = abx__cur_string(steps);
  char options[PATH_MAX];
  ABX__TRY(abx__path(options, error,
                     read_only ? "lowerdir=" WORKSPACE_FOLDER "/" ABX__LAYER_UPPER ":%s,xino=on"
                               : "lowerdir=%s,upperdir=" WORKSPACE_FOLDER "/" ABX__LAYER_UPPER
                                 ",workdir=" WORKSPACE_FOLDER "/" ABX__LAYER_WORK "," LAYER_OPTIONS,
                     lower));
  mkdir(WORKSPACE_FOLDER, 0755);
  mkdir(lower, 0755);
  if (guest_mount_disk(disk, WORKSPACE_FOLDER, read_only) != 0)
    return abx__fail_errno(error, "cannot mount a disk at %s in the guest", path);
  if (!read_only) make_room(disk, WORKSPACE_FOLDER);
  if (enter_folder(root, path) == 0 && mount("overlay", ".", "overlay", MS_NOATIME, options) == 0)
    return 0;
  return abx__fail_errno(error, "cannot mount the dependencies at %s in the guest", path);
}

static int bind_file(const guest_root *root, const char *source, const char *path) {
  char target[32];
  int fd = guest_root_mount_point(root, path);
  snprintf(target, sizeof target, "/proc/self/fd/%d", fd);
  int rc = fd < 0 ? -1 : mount(source, target, NULL, MS_BIND, NULL);
  abx__close(&fd);
  return rc;
}

static int share_step(const guest_root *root, abx__cur *steps, abx__error *error) {
  const char *path = abx__cur_string(steps), *source = abx__cur_string(steps);
  struct stat status;
  if (stat(source, &status) == 0 &&
      (S_ISDIR(status.st_mode) ? bind_folder : bind_file)(root, source, path) == 0)
    return 0;
  return abx__fail_errno(error, "cannot mount at %s in the guest", path);
}

static int parent_step(const guest_root *root, abx__cur *steps, abx__error *error) {
  const char *path = abx__cur_string(steps);
  if (guest_root_open_way(root, path) == 0) return 0;
  return abx__fail_errno(error, "cannot make the folders above %s in the guest", path);
}

/* Beneath a mount, the host's own link leads there already. */
static int alias_step(const guest_root *root, abx__cur *steps, abx__error *error) {
  const char *path = abx__cur_string(steps);
  char source[32];
  int fd = guest_root_folder(root, abx__cur_string(steps));
  snprintf(source, sizeof source, "/proc/self/fd/%d", fd);
  int rc = fd >= 0 && (bind_folder(root, source, path) == 0 || errno == EROFS)
               ? 0
               : abx__fail_errno(error, "cannot mount at %s in the guest", path);
  abx__close(&fd);
  return rc;
}

/* What commands write there is on no disk, so the next start has a fresh copy. */
static int copied_folder_step(const guest_root *root, abx__cur *steps, abx__error *error) {
  static unsigned count;
  const char *path = abx__cur_string(steps), *source = abx__cur_string(steps);
  char upper[32], work[32], options[PATH_MAX];
  if (count == 0) mount_new("tmpfs", COPIES_FOLDER, "mode=700");
  snprintf(upper, sizeof upper, COPIES_FOLDER "/upper%u", count);
  snprintf(work, sizeof work, COPIES_FOLDER "/work%u", count++);
  ABX__TRY(abx__path(options, error, "lowerdir=%s,upperdir=%s,workdir=%s,redirect_dir=on,index=off",
                     source, upper, work));
  if (mkdir(upper, 0755) == 0 && chown(upper, root->uid, root->gid) == 0 &&
      mkdir(work, 0700) == 0 && enter_folder(root, path) == 0 &&
      mount("overlay", ".", "overlay", MS_NOATIME, options) == 0)
    return 0;
  return abx__fail_errno(error, "cannot copy a folder to %s in the guest", path);
}

/* What an earlier run did to its own disk is reported, but never keeps the box from starting. */
static int file_step(const guest_root *root, abx__cur *steps, int fd, abx__error *error) {
  const char *path = abx__cur_string(steps);
  mode_t mode = abx__cur_u32(steps);
  abx__cur content = abx__cur_blob(steps);
  if (steps->bad || guest_root_file(root, path, mode, content) == 0) return 0;
  bool is_self_inflicted = errno == ENOSPC || errno == ENOTEMPTY || errno == EPERM;
  int rc = abx__fail_errno(error, "cannot write %s in the guest", path);
  if (!is_self_inflicted) return rc;
  dprintf(fd, "%s\n", error->text);
  return 0;
}

static int copied_file_step(const guest_root *root, abx__cur *steps, int fd, abx__error *error) {
  char path[PATH_MAX];
  abx__cur ahead = *steps;
  ABX__TRY(abx__path(path, error, GUEST_NEW_ROOT "%s", abx__cur_string(&ahead)));
  ABX__TRY(file_step(root, steps, fd, error));
  guest_mark_host_file(AT_FDCWD, path);
  return 0;
}

/* A file without the mark was written in the box, and may be someone's work. */
static int no_file_step(abx__cur *steps, abx__error *error) {
  char path[PATH_MAX];
  struct stat status;
  ABX__TRY(abx__path(path, error, GUEST_NEW_ROOT "%s", abx__cur_string(steps)));
  if (lstat(path, &status) == 0 && guest_is_host_file(&status)) unlink(path);
  return 0;
}

/* As a login does, for $XDG_RUNTIME_DIR. */
static void make_runtime_folder(const guest_root *root) {
  char path[32];
  snprintf(path, sizeof path, RUN_FOLDER "/user/%u", root->uid);
  mkdir(RUN_FOLDER "/user", 0755);
  if (mkdir(path, 0700) == 0 && chown(path, root->uid, root->gid) != 0) rmdir(path);
}

static int take_step(guest_root *root, abx__cur *steps, int fd, abx__error *error) {
  const char *name;
  switch (abx__cur_u8(steps)) {
    case ABX__STEP_BASE:
      return base_step(root, steps, error);
    case ABX__STEP_EMPTY_ROOT:
      return empty_root(root, error);
    case ABX__STEP_LAYERED_ROOT:
      return layered_root(root, steps, error);
    case ABX__STEP_HOSTNAME:
      name = abx__cur_string(steps);
      return sethostname(name, strlen(name)) == 0 ? 0 : abx__fail_errno(error, "sethostname");
    case ABX__STEP_HOME:
      root->home = abx__cur_string(steps);
      root->uid = abx__cur_u32(steps);
      root->gid = abx__cur_u32(steps);
      make_runtime_folder(root);
      return 0;
    case ABX__STEP_DISK:
      return disk_step(root, steps, error);
    case ABX__STEP_LAYERED_DISK:
      return layered_disk_step(root, steps, error);
    case ABX__STEP_SHARE:
      return share_step(root, steps, error);
    case ABX__STEP_PARENT:
      return parent_step(root, steps, error);
    case ABX__STEP_ALIAS:
      return alias_step(root, steps, error);
    case ABX__STEP_FILE:
      return file_step(root, steps, fd, error);
    case ABX__STEP_COPIED_FILE:
      return copied_file_step(root, steps, fd, error);
    case ABX__STEP_COPIED_FOLDER:
      return copied_folder_step(root, steps, error);
    case ABX__STEP_NO_FILE:
      return no_file_step(steps, error);
    default:
      steps->bad = true;
      return 0;
  }
}

static int build_root(abx__cur steps, int fd, abx__error *error) {
  umask(0);
  while (steps.left > 0 && !steps.bad) ABX__TRY(take_step(&new_root, &steps, fd, error));
  return steps.bad ? abx__fail(error, ABX_EPROTO, "the steps for the root are malformed") : 0;
}

int guest_root_enter(abx__error *error) {
  if (chdir(GUEST_NEW_ROOT) == 0 && chroot(".") == 0) return 0;
  return abx__fail_errno(error, "cannot enter the guest's root");
}

static bool waits_on_nothing(uint8_t step) {
  return is_premounted &&
         (step == ABX__STEP_LAYERED_ROOT || step == ABX__STEP_HOSTNAME || step == ABX__STEP_HOME);
}

static void open_root(abx__stream *stream, abx__cur steps) {
  abx__error error;
  int rc = 0;
  while (rc == 0 && !steps.bad && steps.left > 0 && waits_on_nothing(*steps.at))
    rc = take_step(&new_root, &steps, -1, &error);
  if (rc == 0 && !abx__cur_done(&steps))
    guest_run_child(stream, steps, build_root, guest_root_enter);
  else
    abx__stream_close(stream, rc < 0 || guest_root_enter(&error) < 0 ? &error : NULL);
}

GUEST_SERVICE(root, .name = "root", .open = open_root);
