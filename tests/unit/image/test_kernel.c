/* Tests making a cached kernel and its initramfs from a distribution's files. libarchive checks our
 * cpio. */
#include <archive.h>
#include <archive_entry.h>
#include <elf.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/text.h"
#include "kernel/initramfs.h"
#include "kernel/kernel.h"
#include "kernel/source.h"
#include "support/kernel_fixture.h"
#include "support/unit.h"

#define TEXT(text) abx__cur_of((text), strlen(text))
#define IN(folder, name) joined((char[PATH_MAX]){0}, (folder), (name))

static abx__error error;

static const char *joined(char path[PATH_MAX], const char *folder, const char *name) {
  assert_int_equal(abx__path(path, NULL, "%s/%s", folder, name), 0);
  return path;
}

static const char *folder_of(void **state) { return ((test_env *)*state)->folder; }

/* `expected` lists the modules in the order in which the guest will load them. */
static void assert_loads(const char *tree, const char *expected) {
  abx__buf cpio = {0}, names = {0};
  char previous[128] = "", start[SELFMAG];
  assert_int_equal(abx__initramfs_build(TEXT("agent"), NULL, tree, &cpio, &error), 0);
  struct archive *reader = archive_read_new();
  archive_read_support_format_cpio(reader);
  assert_int_equal(archive_read_open_memory(reader, cpio.data, cpio.len), ARCHIVE_OK);
  abx__buf_text(&names, "");
  struct archive_entry *entry;
  while (archive_read_next_header(reader, &entry) == ARCHIVE_OK) {
    const char *path = archive_entry_pathname(entry);
    if (!abx__starts_with(path, "drivers/")) continue;
    assert_true(strcmp(previous, path) < 0);
    snprintf(previous, sizeof previous, "%s", path);
    assert_int_equal(archive_read_data(reader, start, sizeof start), sizeof start);
    assert_memory_equal(start, ELFMAG, SELFMAG);
    const char *name = strchr(path, '-') + 1;
    abx__buf_printf(&names, "%s%.*s", names.len ? " " : "", (int)strcspn(name, "."), name);
  }
  assert_string_equal((char *)names.data, expected);
  archive_read_free(reader);
  abx__buf_free(&cpio);
  abx__buf_free(&names);
}

static void assert_build_fails(const char *tree, const char *why) {
  abx__buf cpio = {0};
  assert_true(abx__initramfs_build(TEXT("agent"), NULL, tree, &cpio, &error) < 0);
  assert_contains(error.text, why);
  abx__buf_free(&cpio);
}

static void make_ubuntu_tree(const char *tree) {
  fixture_file(tree, "modules.builtin",
               TEXT("kernel/drivers/virtio/virtio_mmio.ko\nkernel/drivers/char/virtio_console.ko\n"
                    "kernel/drivers/block/virtio_blk.ko\nkernel/drivers/net/virtio_net.ko\n"
                    "kernel/fs/ext4/ext4.ko\nkernel/fs/fuse/fuse.ko\n"));
  fixture_module_file(tree, "kernel/fs/overlayfs/overlay.ko.zst", "");
  fixture_module_file(tree, "kernel/net/bridge/bridge.ko.zst", "");
}

static void ubuntu_has_nearly_all_built_in(void **state) {
  make_ubuntu_tree(folder_of(state));
  assert_loads(folder_of(state), "overlay");
}

static void fedora_has_xz_modules_over_a_built_in_core(void **state) {
  const char *tree = folder_of(state);
  fixture_file(tree, "modules.builtin",
               TEXT("kernel/drivers/virtio/virtio.ko\nkernel/drivers/char/virtio_console.ko\n"
                    "kernel/fs/ext4/ext4.ko\nkernel/crypto/crc32c_generic.ko"));
  fixture_module_file(tree, "kernel/drivers/virtio/virtio_mmio.ko.xz", "virtio");
  fixture_module_file(tree, "kernel/drivers/block/virtio_blk.ko.xz", "");
  fixture_module_file(tree, "kernel/drivers/net/virtio_net.ko.xz", "net_failover,virtio");
  fixture_module_file(tree, "kernel/drivers/net/net_failover.ko.xz", "failover");
  fixture_module_file(tree, "kernel/net/core/failover.ko.xz", "");
  fixture_module_file(tree, "kernel/fs/overlayfs/overlay.ko.xz", "");
  fixture_module_file(tree, "kernel/fs/fuse/fuse.ko.xz", "");
  assert_loads(tree, "virtio_mmio virtio_blk failover net_failover virtio_net overlay fuse");
}

static void arch_has_ext4_as_a_module(void **state) {
  const char *tree = folder_of(state);
  fixture_file(tree, "modules.builtin", TEXT("kernel/fs/fuse/fuse.ko\n"));
  fixture_module_file(tree, "kernel/virtio_ring.ko.zst", "");
  fixture_module_file(tree, "kernel/virtio.ko.zst", "virtio_ring");
  fixture_module_file(tree, "kernel/virtio_mmio.ko.zst", "virtio,virtio_ring");
  fixture_module_file(tree, "kernel/virtio_console.ko.zst", "virtio_ring,virtio");
  fixture_module_file(tree, "kernel/virtio_blk.ko.gz", "virtio");
  fixture_module_file(tree, "kernel/virtio_net.ko", "virtio");
  fixture_module_file(tree, "kernel/crypto/crc32c-generic.ko.zst", "");
  fixture_module_file(tree, "kernel/fs/ext4/ext4.ko.zst", "jbd2,crc-16");
  fixture_module_file(tree, "kernel/fs/jbd2/jbd2.ko.zst", "");
  fixture_module_file(tree, "kernel/lib/crc_16.ko.zst", "");
  fixture_module_file(tree, "kernel/fs/overlayfs/overlay.ko.zst", "");
  assert_loads(tree,
               "virtio_ring virtio virtio_mmio virtio_console virtio_blk virtio_net "
               "crc32c_generic jbd2 crc_16 ext4 overlay");
}

static void a_kernel_without_modules_gets_none(void **state) { assert_loads(folder_of(state), ""); }

static void a_faulty_tree_is_explained(void **state) {
  const char *tree = folder_of(state), *overlay = "kernel/fs/overlayfs/overlay.ko.zst";
  make_ubuntu_tree(tree);
  fixture_module_file(tree, overlay, "exportfs");
  assert_build_fails(tree, "no exportfs driver");
  fixture_module_file(tree, "kernel/exportfs.ko", "overlay");
  assert_build_fails(tree, "overlay depends on itself");
  fixture_file(tree, "kernel/exportfs.ko", TEXT(""));
  assert_build_fails(tree, "exportfs is damaged");
  fixture_file(tree, overlay, TEXT("\x28\xb5\x2f\xfd and no more"));
  assert_build_fails(tree, "overlay.ko.zst: its zstd data is damaged");
  unlink(IN(tree, overlay));
  assert_build_fails(tree, "no overlay driver");
}

static void the_running_release_is_preferred_and_else_the_newest(void **state) {
  const char *root = folder_of(state);
  char image[PATH_MAX], tree[PATH_MAX];
  assert_false(abx__kernel_find_installed(root, "6.9.0", image));
  const char *files[] = {"lib/modules/6.9.0/modules.builtin",  "boot/vmlinuz-6.9.0",
                         "lib/modules/6.10.0/modules.builtin", "lib/modules/6.10.0/vmlinuz",
                         "lib/modules/6.11.0/modules.builtin", "lib/modules/6.12.0/vmlinuz"};
  for (size_t i = 0; i < ABX__COUNT(files); i++) fixture_file(root, files[i], TEXT(""));

  assert_true(abx__kernel_find_installed(root, "6.9.0", image));
  assert_string_equal(image, IN(root, "boot/vmlinuz-6.9.0"));
  assert_true(abx__kernel_find_modules(image, "6.9.0", tree));
  assert_contains(tree, "/lib/modules/6.9.0");
  assert_true(abx__kernel_find_installed(root, "5.0.0-gone", image));
  assert_string_equal(image, IN(root, "lib/modules/6.10.0/vmlinuz"));
  assert_true(abx__kernel_find_modules(image, "6.10.0", tree));
  assert_contains(tree, "/lib/modules/6.10.0");
}

static void add_member(struct archive *to, const char *name, abx__cur content, const char *link) {
  struct archive_entry *entry = archive_entry_new();
  archive_entry_set_pathname(entry, name);
  archive_entry_set_mode(entry, (link ? S_IFLNK : S_IFREG) | 0644);
  archive_entry_set_symlink(entry, link);
  archive_entry_set_size(entry, (la_int64_t)content.left);
  assert_int_equal(archive_write_header(to, entry), ARCHIVE_OK);
  archive_write_data(to, content.at, content.left);
  archive_entry_free(entry);
}

static void make_package(const char *path, const char *outside, const char *data, packing how) {
  static uint8_t bytes[32 * 1024];
  size_t len = 0;
  struct archive *tar = archive_write_new(), *deb = archive_write_new();
  archive_write_set_format_gnutar(tar);
  archive_write_open_memory(tar, bytes, sizeof bytes, &len);
  add_member(tar, "./boot/vmlinuz-6.1", TEXT("image"), NULL);
  add_member(tar, "./usr/lib/modules/6.1/kernel/a.ko.xz", TEXT("a"), NULL);
  add_member(tar, "./lib/modules/6.1/modules.builtin", TEXT("b"), NULL);
  add_member(tar, "./lib/modules/6.1/build", TEXT(""), outside);
  add_member(tar, "./lib/modules/6.1/build/escaped", TEXT("x"), NULL);
  add_member(tar, "./lib/modules/6.1/../../escaped", TEXT("x"), NULL);
  archive_write_free(tar);
  abx__buf packed = fixture_pack(abx__cur_of(bytes, len), how);
  archive_write_set_format_ar_bsd(deb);
  archive_write_open_filename(deb, path);
  add_member(deb, "debian-binary", TEXT("2.0\n"), NULL);
  add_member(deb, data, view(&packed), NULL);
  archive_write_free(deb);
  abx__buf_free(&packed);
}

static void a_package_is_unpacked_within_its_folder(void **state) {
  const char *root = folder_of(state), *deb = IN(root, "kernel.deb"), *out = IN(root, "out");
  const char *names[] = {"data.tar", "data.tar.gz", "data.tar.xz", "data.tar.zst"};
  for (packing how = PACK_NONE; how <= PACK_ZSTD; how++) {
    make_package(deb, root, names[how], how);
    assert_int_equal(abx__remove_tree(out, NULL), 0);
    assert_int_equal(abx__kernel_extract(NULL, deb, out, &error), 0);
    assert_int_equal(access(IN(out, "vmlinuz"), R_OK), 0);
    assert_int_equal(access(IN(out, "modules/kernel/a.ko.xz"), R_OK), 0);
    assert_int_equal(access(IN(out, "modules/modules.builtin"), R_OK), 0);
    assert_int_equal(access(IN(root, "escaped"), F_OK), -1);
  }
  assert_int_equal(truncate(deb, 200), 0);
  assert_int_equal(abx__kernel_extract(NULL, deb, out, &error), ABX_EPROTO);
}

typedef struct preparing {
  const char *cache, *image;
  abx__kernel kernel;
  int rc;
} preparing;

static void *prepare(void *user) {
  preparing *task = user;
  abx__error ignored;
  task->rc = abx__kernel_prepare(NULL, task->cache, task->image, NULL, &task->kernel, &ignored);
  return NULL;
}

static void install_kernel(const char *root) {
  fixture_kernel_file(root, "boot/vmlinuz-6.8.0", "6.8.0");
  make_ubuntu_tree(IN(root, "usr/lib/modules/6.8.0"));
}

static void many_prepare_one_kernel_at_once(void **state) {
  const char *root = folder_of(state);
  const preparing same = {IN(root, "cache"), IN(root, "boot/vmlinuz-6.8.0")};
  preparing tasks[6];
  pthread_t threads[ABX__COUNT(tasks)];
  install_kernel(root);
  for (size_t i = 0; i < ABX__COUNT(tasks); i++) {
    tasks[i] = same;
    assert_int_equal(pthread_create(&threads[i], NULL, prepare, &tasks[i]), 0);
  }
  for (size_t i = 0; i < ABX__COUNT(tasks); i++) pthread_join(threads[i], NULL);
  for (size_t i = 0; i < ABX__COUNT(tasks); i++) {
    assert_int_equal(tasks[i].rc, 0);
    assert_string_equal(tasks[i].kernel.release, "6.8.0");
    assert_true(abx__initramfs_whole(tasks[i].kernel.boot.initramfs));
    assert_int_equal(access(IN(tasks[i].kernel.modules, "kernel/net/bridge/bridge.ko.zst"), R_OK),
                     0);
    abx__kernel_free(&tasks[i].kernel);
  }
}

static void the_cache_mends_itself_and_follows_the_image(void **state) {
  const char *root = folder_of(state);
  preparing first = {IN(root, "cache"), IN(root, "boot/vmlinuz-6.8.0")}, again = first;
  struct stat status;
  install_kernel(root);
  prepare(&first);
  assert_int_equal(first.rc, 0);
  const char *files[] = {first.kernel.boot.vmlinux, first.kernel.boot.initramfs};
  for (size_t i = 0; i < ABX__COUNT(files); i++) {
    assert_int_equal(truncate(files[i], 100), 0);
    prepare(&again);
    assert_int_equal(again.rc, 0);
    assert_string_equal(again.kernel.boot.identity, first.kernel.boot.identity);
    assert_true(stat(files[i], &status) == 0 && status.st_size > 100);
  }
  fixture_kernel_file(root, "boot/vmlinuz-6.8.0", "6.8.0-with-a-patch");
  prepare(&again);
  assert_string_equal(again.kernel.release, "6.8.0-with-a-patch");
  assert_string_not_equal(again.kernel.boot.identity, first.kernel.boot.identity);
  abx__kernel_free(&first.kernel);
  abx__kernel_free(&again.kernel);
}

static void a_wrong_kernel_is_named(void **state) {
  const char *root = folder_of(state), *cache = IN(root, "cache");
  abx__kernel kernel = {0};
  assert_int_equal(abx__kernel_prepare(NULL, cache, IN(root, "absent"), NULL, &kernel, &error),
                   ABX_EINVAL);
  assert_contains(error.text, "absent");
  assert_int_equal(abx__kernel_prepare(NULL, cache, root, NULL, &kernel, &error), ABX_EINVAL);
  fixture_file(root, "notes.txt", TEXT("hello"));
  assert_true(abx__kernel_prepare(NULL, cache, IN(root, "notes.txt"), NULL, &kernel, &error) < 0);
  assert_contains(error.text, "notes.txt: it is not an x86-64 Linux kernel");
  abx__kernel_free(&kernel);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      env_test(ubuntu_has_nearly_all_built_in),
      env_test(fedora_has_xz_modules_over_a_built_in_core),
      env_test(arch_has_ext4_as_a_module),
      env_test(a_kernel_without_modules_gets_none),
      env_test(a_faulty_tree_is_explained),
      env_test(the_running_release_is_preferred_and_else_the_newest),
      env_test(a_package_is_unpacked_within_its_folder),
      env_test(many_prepare_one_kernel_at_once),
      env_test(the_cache_mends_itself_and_follows_the_image),
      env_test(a_wrong_kernel_is_named),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
