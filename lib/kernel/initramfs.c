/* Writes the initramfs as an uncompressed "newc" cpio archive; see the kernel's
 * early-userspace/buffer-format.rst. */
#include "kernel/initramfs.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kernel/modules.h"
#include "wire/handshake.h"
#include "wire/root.h"

#define TRAILER "TRAILER!!!"

enum { CONSOLE_MAJOR = 5, CONSOLE_MINOR = 1, TRAILER_FROM_END = 14 };

static const struct {
  const char *name;
  bool optional;
} drivers[] = {
    {"virtio_mmio"},
    {"virtio_console"},
    {"virtio_blk"},
    {"virtio_net"},
    {"crc32c_generic", .optional = true}, /* before 6.14, ext4 asks for it only when it mounts */
    {"ext4"},
    {"overlay"},
    {"fuse"},
    /* For Cloud Hypervisor and Firecracker. */
    {"virtio_pci", .optional = true},
    {"vmw_vsock_virtio_transport", .optional = true},
    {"tun", .optional = true},
};

typedef struct archive {
  abx__buf *out;
  unsigned entries;
} archive;

static void pad(abx__buf *out) { abx__buf_add(out, "\0\0\0", -out->len % 4); }

static void add_entry(archive *to, const char *name, unsigned mode, abx__cur content) {
  unsigned major = S_ISCHR(mode) ? CONSOLE_MAJOR : 0, minor = S_ISCHR(mode) ? CONSOLE_MINOR : 0;
  abx__buf_printf(to->out, "070701%08X%08X%08X%08X%08X%08X%08zX%08X%08X%08X%08X%08zX%08X",
                  ++to->entries, mode, 0U, 0U, 1U, 0U, content.left, 0U, 0U, major, minor,
                  strlen(name) + 1, 0U);
  abx__buf_add(to->out, name, strlen(name) + 1);
  pad(to->out);
  abx__buf_add(to->out, content.at, content.left);
  pad(to->out);
}

static int add_module(void *user, const char *name, abx__cur content, abx__error *error) {
  archive *to = user;
  char path[128];
  snprintf(path, sizeof path, ABX__BOOT_MODULES "/%04u-%s.ko", to->entries, name);
  add_entry(to, path, S_IFREG | 0600, content);
  return to->out->bad ? abx__fail_memory(error) : 0;
}

static int add_modules(archive *to, const char *tree, abx__error *error) {
  abx__modules *modules = NULL;
  ABX__TRY(abx__modules_open(tree, add_module, to, &modules, error));
  /* A kernel that comes with no modules has to have all of them built in. */
  size_t count = abx__modules_empty(modules) ? 0 : ABX__COUNT(drivers);
  int rc = 0;
  for (size_t i = 0; rc == 0 && i < count; i++)
    if (!drivers[i].optional || abx__modules_have(modules, drivers[i].name))
      rc = abx__modules_require(modules, drivers[i].name, error);
  abx__modules_free(modules);
  return rc;
}

static void add_resident_link(archive *to, const char *path, const char *target) {
  char name[PATH_MAX];
  snprintf(name, sizeof name, ABX__RESIDENT_FOLDER "%s", path);
  add_entry(to, name, S_IFLNK | 0777, abx__cur_of(target, strlen(target)));
}

static void add_busybox(archive *to, const abx__busybox *busybox) {
  abx__cur program = abx__cur_of(busybox->program.data, busybox->program.len);
  add_entry(to, ABX__RESIDENT_FOLDER, S_IFDIR | 0755, abx__cur_of(NULL, 0));
  add_entry(to, ABX__RESIDENT_FOLDER "/usr", S_IFDIR | 0755, abx__cur_of(NULL, 0));
  add_entry(to, ABX__RESIDENT_FOLDER "/usr/bin", S_IFDIR | 0755, abx__cur_of(NULL, 0));
  add_entry(to, ABX__RESIDENT_FOLDER ABX__BUSYBOX_FILE, S_IFREG | 0755, program);
  add_resident_link(to, "/bin", "usr/bin");
  add_resident_link(to, "/usr/sbin", "bin");
  for (const char *path = (char *)busybox->commands.data; *path; path += strlen(path) + 1)
    add_resident_link(to, path, "busybox");
}

int abx__initramfs_build(abx__cur agent, const abx__busybox *busybox, const char *module_tree,
                         abx__buf *out, abx__error *error) {
  static const char *const folders[] = {"dev", "proc", "sys", ABX__BOOT_MODULES};
  const abx__cur nothing = abx__cur_of(NULL, 0);
  archive to = {.out = out};
  for (size_t i = 0; i < ABX__COUNT(folders); i++)
    add_entry(&to, folders[i], S_IFDIR | 0755, nothing);
  add_entry(&to, "dev/console", S_IFCHR | 0600, nothing);
  add_entry(&to, "init", S_IFREG | 0755, agent);
  if (busybox) add_busybox(&to, busybox);
  ABX__TRY(add_modules(&to, module_tree, error));
  add_entry(&to, TRAILER, 0, nothing);
  return out->bad ? abx__fail_memory(error) : 0;
}

bool abx__initramfs_whole(const char *path) {
  char tail[sizeof TRAILER];
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return false;
  bool whole = lseek(fd, -TRAILER_FROM_END, SEEK_END) >= 0 &&
               read(fd, tail, sizeof tail) == (ssize_t)sizeof tail &&
               memcmp(tail, TRAILER, sizeof tail) == 0;
  close(fd);
  return whole;
}
