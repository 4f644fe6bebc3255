/* Tests the mount server through FUSE requests. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fs.h"
#include "support/fuse_client.h"
#include "support/unit.h"

static fuse_fixture fixture;
static abx__mount *mount;
static abx__buf reply;

#define HOST(path) fuse_fixture_path(&fixture, (path), (char[PATH_MAX]){0})

static void restart(void) {
  abx__mount_free(mount);
  assert_non_null(mount = abx__mount_new(&fixture.options));
}

static int setup(void **state) {
  (void)state;
  fuse_fixture_make(&fixture);
  restart();
  return 0;
}

static int teardown(void **state) {
  (void)state;
  abx__mount_free(mount);
  mount = NULL;
  abx__buf_free(&reply);
  fuse_fixture_free(&fixture);
  return 0;
}

/* The node, 0 if there is none, or an error. */
static int find(int parent, const char *name) {
  struct fuse_entry_out entry;
  ABX__TRY(fuse_call(mount, FUSE_LOOKUP, (uint64_t)parent, name, strlen(name) + 1, &reply));
  memcpy(&entry, reply.data, sizeof entry);
  return (int)entry.nodeid;
}

static int read_node(int node) {
  struct fuse_read_in in = {.size = 4096};
  return fuse_call(mount, FUSE_READ, (uint64_t)node, &in, sizeof in, &reply);
}

static const char *content(int node) {
  assert_int_equal(read_node(node), 0);
  return (const char *)reply.data;
}

static void forget(int node, uint64_t count) {
  fuse_call(mount, FUSE_FORGET, (uint64_t)node, &count, sizeof count, &reply);
  assert_int_equal(reply.len, 0);
}

/* Appends " name" for each entry, reading a few at a time. */
static size_t list(int node, abx__buf *names) {
  struct fuse_read_in in = {.size = 128};
  size_t count = 0;
  do {
    assert_int_equal(fuse_call(mount, FUSE_READDIR, (uint64_t)node, &in, sizeof in, &reply), 0);
    assert_true(reply.len <= in.size);
    for (size_t at = 0; at < reply.len; count++) {
      struct fuse_dirent entry;
      memcpy(&entry, reply.data + at, FUSE_NAME_OFFSET);
      abx__buf_printf(names, " %.*s ", (int)entry.namelen, reply.data + at + FUSE_NAME_OFFSET);
      in.offset = entry.off;
      at += FUSE_DIRENT_SIZE(&entry);
    }
  } while (reply.len > 0);
  return count;
}

static void serves_host_and_generated_files(void **state) {
  (void)state;
  assert_string_equal(content(find(1, "file")), "hello");
  assert_string_equal(content(find(find(1, "sub"), "inner")), "inner");
  assert_string_equal(content(find(1, "made")), "generated");
  assert_int_equal(find(1, "missing"), 0);
}

static void a_name_is_one_component(void **state) {
  (void)state;
  const char *names[] = {"..", ".", "", "sub/inner", "../outside/secret", "/"};
  for (size_t i = 0; i < ABX__COUNT(names); i++) assert_int_equal(find(1, names[i]), -EINVAL);
  assert_int_equal(fuse_call(mount, FUSE_LOOKUP, 1, "file", 4, &reply), -EINVAL);
  assert_int_equal(fuse_call(mount, FUSE_LOOKUP, 1, "file\0x", 7, &reply), -EINVAL);
  assert_int_equal(find(0, "file"), -ESTALE);
  assert_int_equal(find(99999, "file"), -ESTALE);
}

static void links_are_text(void **state) {
  (void)state;
  int link = find(1, "link");
  assert_int_equal(fuse_call(mount, FUSE_READLINK, (uint64_t)link, "", 0, &reply), 0);
  assert_string_equal((char *)reply.data, "../outside/secret");
  assert_int_equal(read_node(link), -EINVAL);
  assert_int_equal(find(find(1, "out"), "secret"), -ENOTDIR);
}

static void a_folder_swapped_for_a_link_leads_nowhere(void **state) {
  (void)state;
  assert_int_equal(mkdir(HOST("root/sub/outside"), 0755), 0);
  int sub = find(1, "sub"), deeper = find(sub, "outside");
  assert_int_equal(rename(HOST("root/sub"), HOST("moved")), 0);
  assert_int_equal(symlink("..", HOST("root/sub")), 0);
  assert_int_equal(find(sub, "outside"), -ESTALE);
  assert_int_equal(find(deeper, "secret"), -ESTALE);
}

static void hides_credentials_state_and_special_files(void **state) {
  (void)state;
  const char *hidden[] = {".env", "key.pem", "state", "fifo"};
  for (size_t i = 0; i < ABX__COUNT(hidden); i++) assert_int_equal(find(1, hidden[i]), 0);
  assert_int_equal(find(find(1, ".ssh"), "config"), 0);
  abx__buf names = {0};
  const char *shown[] = {" . ",    " .. ",  " made ", " file ",    " sub ",
                         " link ", " out ", " .ssh ", " cert.pem "};
  assert_int_equal(list(1, &names), ABX__COUNT(shown));
  for (size_t i = 0; i < ABX__COUNT(shown); i++) assert_contains((char *)names.data, shown[i]);
  abx__buf_free(&names);
}

static void hides_the_kernels_file_systems(void **state) {
  (void)state;
  assert_non_null(abx__vfs_host(&fixture.tree, "/process", "/proc/self"));
  assert_int_equal(find(find(1, "process"), "comm"), 0);
}

static void an_image_shows_only_what_everyone_may_read(void **state) {
  (void)state;
  fuse_fixture_write(&fixture, "root/private", "x", 0640);
  assert_int_equal(chmod(HOST("root/sub"), 0751), 0);
  assert_true(find(1, "private") > 0 && find(1, "sub") > 0);
  fixture.options.public_only = true;
  restart();
  assert_int_equal(find(1, "private"), 0);
  assert_int_equal(find(1, "sub"), 0);
  abx__vfs_text(&fixture.tree, "/sub/added", "");
  assert_int_equal(find(find(1, "sub"), "inner"), 0);
  int file = find(1, "file");
  assert_int_equal(chmod(HOST("root/file"), 0600), 0);
  assert_int_equal(read_node(file), -ESTALE);
}

static void entries_cover_and_join_the_hosts_files(void **state) {
  (void)state;
  abx__vfs_text(&fixture.tree, "/sub/added", "added");
  abx__vfs_hide(&fixture.tree, "/file");
  abx__vfs_host(&fixture.tree, "/links", HOST("root"))->links_only = true;
  assert_string_equal(content(find(find(1, "sub"), "added")), "added");
  assert_string_equal(content(find(find(1, "sub"), "inner")), "inner");
  assert_int_equal(find(1, "file"), 0);
  assert_int_equal(find(find(1, "links"), "file"), 0);
  assert_true(find(find(1, "links"), "link") > 0);
  assert_null(abx__vfs_text(&fixture.tree, "/made/beneath", ""));
  assert_true(fixture.tree.bad);
}

static void a_node_is_one_file(void **state) {
  (void)state;
  int opened = find(1, "file"), unopened = find(1, "cert.pem");
  assert_string_equal(content(opened), "hello");
  fuse_fixture_write(&fixture, "root/file", "other", 0644);
  fuse_fixture_write(&fixture, "root/cert.pem", "other", 0644);
  assert_string_equal(content(opened), "hello");
  assert_int_equal(read_node(unopened), -ESTALE);
  assert_string_equal(content(find(1, "file")), "other");
  struct fuse_open_in in = {0};
  assert_int_equal(fuse_call(mount, FUSE_OPEN, (uint64_t)opened, &in, sizeof in, &reply), -ESTALE);
}

static void no_request_changes_the_host(void **state) {
  (void)state;
  uint64_t before = fuse_fixture_digest(&fixture), file = (uint64_t)find(1, "file");
  struct fuse_open_in in = {.flags = O_RDWR};
  assert_int_equal(fuse_call(mount, FUSE_OPEN, file, &in, sizeof in, &reply), -EROFS);
  assert_int_equal(fuse_call(mount, FUSE_UNLINK, 1, "file", 5, &reply), -EROFS);
  char body[128] = "file";
  for (uint32_t opcode = FUSE_GETATTR; opcode < 64; opcode++) {
    fuse_call(mount, opcode, 1, body, sizeof body, &reply);
    fuse_call(mount, opcode, file, body, sizeof body, &reply);
  }
  assert_int_equal(fuse_fixture_digest(&fixture), before);
}

static void nodes_are_capped_and_freed(void **state) {
  (void)state;
  fixture.options.max_nodes = 3;
  restart();
  int sub = find(1, "sub"), inner = find(sub, "inner");
  assert_int_equal(find(sub, "inner"), inner);
  assert_int_equal(find(1, "file"), -ENFILE);
  forget(1, UINT64_MAX);
  forget(sub, UINT64_MAX);
  forget(inner, 1);
  assert_string_equal(content(inner), "inner");
  forget(inner, 1);
  assert_int_equal(read_node(inner), -ESTALE);
  assert_string_equal(content(find(1, "file")), "hello");
  assert_string_equal(content(find(1, "made")), "generated");
}

static size_t open_descriptors(void) {
  DIR *folder = opendir("/proc/self/fd");
  assert_non_null(folder);
  size_t count = 0;
  while (folder && readdir(folder)) count++;
  if (folder) closedir(folder);
  return count;
}

static void many_files_take_few_descriptors(void **state) {
  (void)state;
  enum { FILES = 1500 };
  size_t before = open_descriptors();
  int sub = find(1, "sub"), nodes[FILES];
  char path[32];
  for (int pass = 0; pass < 2; pass++) {
    for (int i = 0; i < FILES; i++) {
      snprintf(path, sizeof path, "root/sub/%d", i);
      if (pass == 0) fuse_fixture_write(&fixture, path, path, 0644);
      if (pass == 0) nodes[i] = find(sub, strrchr(path, '/') + 1);
      assert_string_equal(content(nodes[i]), path);
    }
  }
  assert_true(open_descriptors() <= before + ABX__MOUNT_MAX_OPEN_FILES);
  abx__buf names = {0};
  assert_int_equal(list(sub, &names), FILES + 3);
  abx__buf_free(&names);
}

static void lengths_are_checked(void **state) {
  (void)state;
  struct fuse_read_in large = {.size = ABX__MOUNT_MAX_READ + 1};
  uint64_t file = (uint64_t)find(1, "file");
  assert_int_equal(fuse_call(mount, FUSE_READ, file, &large, sizeof large, &reply), -EINVAL);
  assert_int_equal(fuse_call(mount, FUSE_READ, file, &large, 3, &reply), -EINVAL);
  const struct {
    uint32_t len;
    int result;
  } cases[] = {
      {0, ABX_EGUEST}, {39, ABX_EGUEST}, {41, 0}, {ABX__MOUNT_MAX_REQUEST + 1, ABX_EGUEST}};
  for (size_t i = 0; i < ABX__COUNT(cases); i++) {
    struct fuse_in_header in = {.len = cases[i].len, .opcode = FUSE_STATFS};
    assert_int_equal(abx__mount_handle(mount, abx__cur_of(&in, sizeof in), &reply, NULL),
                     cases[i].result);
  }
}

static void move_to_new_server(void) {
  abx__buf saved = {0};
  abx__mount_save(mount, &saved);
  restart();
  assert_int_equal(abx__mount_load(mount, abx__cur_of(saved.data, saved.len), NULL), 0);
  abx__buf_free(&saved);
}

static void another_server_goes_on_where_one_was(void **state) {
  (void)state;
  int file = find(1, "file"), made = find(1, "made"), sub = find(1, "sub");
  forget(file, 1);
  int inner = find(sub, "inner"); /* so its number is below its parent's */
  assert_true(inner < sub);
  move_to_new_server();
  assert_string_equal(content(inner), "inner");
  assert_string_equal(content(made), "generated");
  assert_int_equal(find(sub, "inner"), inner);
  file = find(1, "file");
  assert_true(file > 1 && file != made && file != sub && file != inner);
  forget(inner, 2);
  assert_int_equal(read_node(inner), -ESTALE);
}

static void a_loaded_node_shows_only_what_the_new_server_does(void **state) {
  (void)state;
  int sub = find(1, "sub"), inner = find(sub, "inner"), file = find(1, "file");
  abx__vfs_hide(&fixture.tree, "/sub");
  abx__vfs_folder(&fixture.tree, "/file", 0755);
  move_to_new_server();
  move_to_new_server();
  assert_int_equal(read_node(inner), -ESTALE);
  assert_int_equal(find(sub, "inner"), -ESTALE);
  assert_int_equal(read_node(file), -ESTALE);
  assert_int_equal(find(1, "sub"), 0);
}

#define mount_test(function) cmocka_unit_test_setup_teardown(function, setup, teardown)

int main(void) {
  const struct CMUnitTest tests[] = {
      mount_test(serves_host_and_generated_files),
      mount_test(a_name_is_one_component),
      mount_test(links_are_text),
      mount_test(a_folder_swapped_for_a_link_leads_nowhere),
      mount_test(hides_credentials_state_and_special_files),
      mount_test(hides_the_kernels_file_systems),
      mount_test(an_image_shows_only_what_everyone_may_read),
      mount_test(entries_cover_and_join_the_hosts_files),
      mount_test(a_node_is_one_file),
      mount_test(no_request_changes_the_host),
      mount_test(nodes_are_capped_and_freed),
      mount_test(many_files_take_few_descriptors),
      mount_test(lengths_are_checked),
      mount_test(another_server_goes_on_where_one_was),
      mount_test(a_loaded_node_shows_only_what_the_new_server_does),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
