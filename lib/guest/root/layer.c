/* Builds the root of a build step as an overlay of the image alone, so that its upper folder is
 * exactly what the step did. As in Docker, name look-up and secrets are mounts. Each mount, and
 * each file or folder that was made for one, is noted, to be undone before the layer is packed.
 *
 * Renamed folders and changed attributes are copied up whole, so no entry refers to the image. */
#include "guest/root/layer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fs.h"
#include "wire/trust.h"

#define NEW_ROOT "/.step"
#define NOTES ABX__LAYER_OWN "/undo"

enum { MOUNTED, MADE, MAX_LINKS = 8 };

static abx__buf notes;

static void note(uint8_t kind, const char *path) {
  abx__buf_u8(&notes, kind);
  abx__buf_string(&notes, path);
}

static int mount_disk(uint8_t disk, const char *folder, bool read_only) {
  mkdir(folder, 0755);
  return guest_mount_disk(disk, folder, read_only);
}

static int mount_overlay(const char *lower, const char *name, const char *folder) {
  char upper[128], work[128], options[512];
  snprintf(upper, sizeof upper, GUEST_LAYER_SCRATCH "/%s", name);
  snprintf(work, sizeof work, GUEST_LAYER_SCRATCH "/%s-work", name);
  snprintf(options, sizeof options,
           "lowerdir=%s,upperdir=%s,workdir=%s,redirect_dir=off,index=off,metacopy=off,xino=on",
           lower, upper, work);
  if (mkdir(upper, 0755) < 0 || mkdir(work, 0755) < 0) return -1;
  return mount("overlay", folder, "overlay", MS_NOATIME, options);
}

int guest_layer_open(abx__cur *request, const char **roots, abx__error *error) {
  uint8_t image = abx__cur_u8(request), scratch = abx__cur_u8(request);
  *roots = abx__cur_string(request);
  if (mount_disk(image, GUEST_LAYER_IMAGE, true) == 0 &&
      mount_disk(scratch, GUEST_LAYER_SCRATCH, false) == 0)
    return 0;
  return abx__fail_errno(error, "cannot mount the step's disks");
}

/* A link that leads nowhere, such as many an /etc/resolv.conf, gets its target made. */
static int make_point(const char *path, bool is_folder, int links_left) {
  char above[PATH_MAX], target[PATH_MAX], joined[PATH_MAX];
  const char *slash = strrchr(path, '/');
  if (access(path, F_OK) == 0) return 0;
  if (!slash || abx__path(above, NULL, "%.*s", (int)(slash - path), path) < 0) return -1;
  ssize_t len = readlink(path, target, sizeof target - 1);
  if (len > 0) {
    target[len] = 0;
    if (!links_left || abx__path(joined, NULL, "%s/%s", target[0] == '/' ? "" : above, target) < 0)
      return -1;
    return make_point(joined, is_folder, links_left - 1);
  }
  if (above[0] && make_point(above, true, links_left) < 0) return -1;
  if ((is_folder ? mkdir(path, 0755) : mknod(path, S_IFREG | 0644, 0)) < 0)
    return errno == EEXIST ? 0 : -1;
  note(MADE, path);
  return 0;
}

static int bind_path(const char *source, const char *path, bool writable) {
  struct stat found;
  if (stat(source, &found) < 0 || make_point(path, S_ISDIR(found.st_mode), MAX_LINKS) < 0 ||
      mount(source, path, NULL, MS_BIND, NULL) < 0)
    return -1;
  note(MOUNTED, path);
  return writable ? 0 : mount(NULL, path, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL);
}

static int set_attributes(const char *path, abx__cur *request) {
  mode_t mode = abx__cur_u32(request);
  uid_t uid = abx__cur_u32(request);
  return chown(path, uid, abx__cur_u32(request)) < 0 ? -1 : chmod(path, mode);
}

static int mount_file(abx__cur *request, const char *own, const char *path) {
  int fd = open(own, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  if (fd < 0 || set_attributes(own, request) < 0) return -1;
  const char *content = abx__cur_string(request);
  if (abx__write_all(fd, content, strlen(content)) < 0 || close(fd) < 0) return -1;
  return bind_path(own, path, false);
}

static int mount_from_disk(uint8_t kind, abx__cur *request, const char *own, const char *path) {
  char source[PATH_MAX];
  uint8_t disk = abx__cur_u8(request);
  bool writable = abx__cur_u8(request), is_cache = kind == ABX__LAYER_CACHE;
  if (mount_disk(disk, own, !is_cache) < 0 ||
      abx__path(source, NULL, "%s/%s", own, is_cache ? "cache" : abx__cur_string(request)) < 0)
    return -1;
  if (is_cache) mkdir(source, 0755);
  if (is_cache && set_attributes(source, request) < 0) return -1;
  bool is_layered = !is_cache && writable;
  if (is_layered && mount_overlay(own, strrchr(own, '/') + 1, own) < 0) return -1;
  if (bind_path(source, path, writable) < 0) return -1;
  if (is_layered) umount2(own, MNT_DETACH);
  return umount2(own, MNT_DETACH);
}

static int add_mount(abx__cur *request, size_t number, abx__error *error) {
  char own[64];
  uint8_t kind = abx__cur_u8(request);
  const char *path = abx__cur_string(request);
  snprintf(own, sizeof own, ABX__LAYER_OWN "/%zu", number);
  int rc;
  if (kind == ABX__LAYER_TMPFS) {
    rc = make_point(path, true, MAX_LINKS);
    if (rc == 0) rc = mount("tmpfs", path, "tmpfs", 0, abx__cur_string(request));
    note(MOUNTED, path);
  } else {
    rc = kind == ABX__LAYER_FILE ? mount_file(request, own, path)
                                 : mount_from_disk(kind, request, own, path);
  }
  return rc < 0 ? abx__fail_errno(error, "cannot mount at %s", path) : 0;
}

/* For tools that read only the system's bundle. Packing takes the roots out again. */
static void extend_bundles(const char *roots) {
  static const char *const bundles[] = {ABX__TRUST_BUNDLES};
  abx__buf text = {0};
  for (size_t i = 0; *roots && i < ABX__COUNT(bundles); i++) {
    struct stat found;
    abx__buf_clear(&text);
    if (stat(bundles[i], &found) < 0 || !S_ISREG(found.st_mode) ||
        abx__read_file(bundles[i], &text, NULL) < 0 ||
        (text.len && memmem(text.data, text.len, roots, strlen(roots))))
      continue;
    int fd = open(bundles[i], O_WRONLY | O_APPEND | O_CLOEXEC);
    if (fd >= 0) dprintf(fd, "\n%s", roots);
    abx__close(&fd);
  }
  abx__buf_free(&text);
}

static int switch_root(void) {
  static const char *const system[] = {"/dev", "/proc", "/sys"};
  if (mkdir(ABX__LAYER_OWN "/etc", 0755) < 0 ||
      mount("/etc", ABX__LAYER_OWN "/etc", NULL, MS_BIND, NULL) < 0 || mkdir(NEW_ROOT, 0755) < 0 ||
      mount_overlay(GUEST_LAYER_IMAGE, "upper", NEW_ROOT) < 0 || chdir(NEW_ROOT) < 0)
    return -1;
  for (size_t i = 0; i < ABX__COUNT(system); i++) {
    mkdir(system[i] + 1, 0755);
    if (mount(system[i], system[i] + 1, NULL, MS_BIND | MS_REC, NULL) < 0) return -1;
  }
  return mount(".", "/", NULL, MS_MOVE, NULL) < 0 ? -1 : chroot(".");
}

static int build_root(abx__cur request, int fd, abx__error *error) {
  (void)fd;
  const char *roots;
  if (mkdir(ABX__LAYER_OWN, 0755) < 0 || mount("tmpfs", ABX__LAYER_OWN, "tmpfs", 0, "mode=755") < 0)
    return abx__fail_errno(error, "cannot make " ABX__LAYER_OWN);
  ABX__TRY(guest_layer_open(&request, &roots, error));
  if (switch_root() < 0 || bind_path(ABX__LAYER_OWN "/etc/hosts", "/etc/hosts", true) < 0 ||
      bind_path(ABX__LAYER_OWN "/etc/resolv.conf", "/etc/resolv.conf", true) < 0)
    return abx__fail_errno(error, "cannot make the step's root");
  extend_bundles(roots);
  for (size_t i = 0; request.left && !request.bad; i++) ABX__TRY(add_mount(&request, i, error));
  if (request.bad || notes.bad) return abx__fail(error, ABX_EPROTO, "the mounts are malformed");
  umount2(GUEST_LAYER_IMAGE, MNT_DETACH);
  umount2(GUEST_LAYER_SCRATCH, MNT_DETACH);
  return abx__write_file(NOTES, notes.data, notes.len, false, error);
}

/* Works in reverse order. A folder that the step put something in stays. */
static void undo(abx__cur rest) {
  uint8_t kind = abx__cur_u8(&rest);
  const char *path = abx__cur_string(&rest);
  if (rest.bad) return;
  undo(rest);
  if (kind == MOUNTED)
    umount2(path, MNT_DETACH);
  else
    remove(path);
}

int guest_layer_unmount(abx__error *error) {
  ABX__TRY(abx__read_file(NOTES, &notes, error));
  undo(abx__cur_of(notes.data, notes.len));
  return 0;
}

/* "/" still names the old root; going up from it crosses into what is mounted on top. */
static int enter_root(abx__error *error) {
  if (chdir("/..") == 0 && chroot(".") == 0) return 0;
  return abx__fail_errno(error, "cannot enter the step's root");
}

static void open_enter(abx__stream *stream, abx__cur request) {
  guest_run_child(stream, request, build_root, enter_root);
}

GUEST_SERVICE(layer_enter, .name = "layer_enter", .open = open_enter);
