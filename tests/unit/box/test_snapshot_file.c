/* Tests writing and reading a snapshot's file. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "box/snapshot/snapshot_file.h"
#include "core/fs.h"
#include "support/unit.h"

#define DISTANCE (INT64_C(100) << 30)
enum { HEADER_SIZE = 28, FORMAT_AT = 11 };

static const char *place(void **state, const char *name, char out[PATH_MAX]) {
  assert_int_equal(abx__path(out, NULL, "%s/%s", ((test_env *)*state)->folder, name), 0);
  return out;
}
#define AT(name) place(state, (name), (char[PATH_MAX]){0})

/* A small file, an empty one, and a large one that is nearly all holes. */
static abx__buf pack_sample(void **state) {
  abx__buf bytes = {0};
  assert_int_equal(abx__make_folders(AT("in/sub"), 0700, NULL), 0);
  assert_int_equal(abx__write_file(AT("in/sub/small"), "hello", 5, false, NULL), 0);
  assert_int_equal(abx__write_file(AT("in/empty"), "", 0, false, NULL), 0);
  int fd = open(AT("in/disk"), O_WRONLY | O_CREAT, 0600);
  assert_int_equal(pwrite(fd, "far", 3, DISTANCE), 3);
  assert_int_equal(ftruncate(fd, 2 * DISTANCE), 0);
  close(fd);
  abx__snapshot_header header = {.created_ns = 12345, .has_memory = true};
  assert_int_equal(abx__snapshot_pack(NULL, AT("in"), &header, AT("packed"), NULL), 0);
  assert_int_equal(abx__read_file(AT("packed"), &bytes, NULL), 0);
  return bytes;
}

static int unpack(void **state, const uint8_t *bytes, size_t len) {
  abx__error error;
  assert_int_equal(abx__remove_tree(AT("out"), NULL), 0);
  assert_int_equal(mkdir(AT("out"), 0700), 0);
  unlink(AT("copy"));
  int fd = open(AT("copy"), O_RDWR | O_CREAT, 0600);
  assert_int_equal(abx__write_all(fd, bytes, len), 0);
  int rc = abx__snapshot_unpack(NULL, fd, AT("out"), &error);
  close(fd);
  return rc;
}

static void assert_unpacked_sample(void **state) {
  abx__buf small = {0};
  struct stat status;
  char far[4] = "";
  assert_int_equal(abx__read_file(AT("out/sub/small"), &small, NULL), 0);
  assert_string_equal(small.data, "hello");
  abx__buf_free(&small);
  assert_int_equal(access(AT("out/empty"), F_OK), 0);
  int fd = open(AT("out/disk"), O_RDONLY);
  assert_int_equal(fstat(fd, &status), 0);
  assert_int_equal(pread(fd, far, 3, DISTANCE), 3);
  close(fd);
  assert_string_equal(far, "far");
  assert_true(status.st_size == 2 * DISTANCE && status.st_blocks < 8192);
}

static void files_come_back_with_their_holes(void **state) {
  abx__buf bytes = pack_sample(state);
  abx__snapshot_header header;
  assert_true(bytes.len < 1024);
  int fd = open(AT("packed"), O_RDONLY);
  assert_int_equal(abx__snapshot_read_header(fd, &header, NULL), 0);
  close(fd);
  assert_true(header.created_ns == 12345 && header.has_memory);
  assert_int_equal(unpack(state, bytes.data, bytes.len), 0);
  assert_unpacked_sample(state);
  abx__buf_free(&bytes);
}

/* zstd has a few bits that mean nothing to the content. */
static void no_damage_goes_unnoticed(void **state) {
  abx__buf bytes = pack_sample(state);
  for (size_t i = 0; i < bytes.len; i++) {
    assert_int_equal(unpack(state, bytes.data, i), ABX_EPROTO);
    bytes.data[i] ^= 4;
    int rc = unpack(state, bytes.data, bytes.len);
    if (rc == 0)
      assert_unpacked_sample(state);
    else
      assert_int_equal(rc, ABX_EPROTO);
    bytes.data[i] ^= 4;
  }
  assert_int_equal(unpack(state, bytes.data, bytes.len + 1), ABX_EPROTO);
  abx__buf_free(&bytes);
}

static void a_newer_format_is_refused(void **state) {
  abx__buf bytes = pack_sample(state), newer = {0};
  bytes.data[FORMAT_AT]++;
  abx__buf_add(&newer, bytes.data, HEADER_SIZE - 4);
  abx__buf_u32(&newer, (uint32_t)crc32_z(0, newer.data, newer.len));
  assert_int_equal(unpack(state, newer.data, newer.len), ABX_ENOTSUP);
  abx__buf_free(&bytes);
  abx__buf_free(&newer);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      env_test(files_come_back_with_their_holes),
      env_test(no_damage_goes_unnoticed),
      env_test(a_newer_format_is_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
