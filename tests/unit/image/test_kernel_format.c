/* Tests the readers of kernel and module formats. */
#include "kernel/format.h"
#include "support/kernel_fixture.h"
#include "support/unit.h"

#define RELEASE "6.8.0-45-generic"

static abx__error error;

static void assert_unpacks_to(const abx__buf *image, const abx__buf *expected) {
  abx__buf out = {0};
  char release[ABX__RELEASE_SIZE];
  assert_int_equal(abx__kernel_unpack(view(image), &out, release, &error), 0);
  assert_string_equal(release, RELEASE);
  assert_int_equal(out.len, expected->len);
  assert_memory_equal(out.data, expected->data, out.len);
  abx__buf_free(&out);
}

static void assert_refused(abx__cur image, const char *why) {
  abx__buf out = {0};
  char release[ABX__RELEASE_SIZE];
  assert_true(abx__kernel_unpack(image, &out, release, &error) < 0);
  assert_contains(error.text, why);
  abx__buf_free(&out);
}

static void each_compression_is_unpacked(void **state) {
  (void)state;
  abx__buf vmlinux = fixture_vmlinux(RELEASE, true);
  for (uint32_t i = 0; vmlinux.len < (9 << 20); i++) abx__buf_u64(&vmlinux, i / 64);
  for (packing how = PACK_GZIP; how <= PACK_LZ4; how++) {
    abx__buf packed = fixture_pack(view(&vmlinux), how);
    abx__buf image = fixture_bzimage(RELEASE, view(&packed));
    assert_unpacks_to(&image, &vmlinux);
    abx__buf_free(&packed);
    abx__buf_free(&image);
  }
  assert_unpacks_to(&vmlinux, &vmlinux);
  abx__buf_free(&vmlinux);
}

static void an_image_that_cannot_be_entered_directly_is_kept_whole(void **state) {
  (void)state;
  abx__buf vmlinux = fixture_vmlinux(RELEASE, false);
  abx__buf packed = fixture_pack(view(&vmlinux), PACK_GZIP);
  abx__buf no_pvh = fixture_bzimage(RELEASE, view(&packed));
  abx__buf bzip2 = fixture_bzimage(RELEASE, abx__cur_of("BZh9", 4));
  assert_unpacks_to(&no_pvh, &no_pvh);
  assert_unpacks_to(&bzip2, &bzip2);
  assert_refused(view(&vmlinux), "CONFIG_PVH");
  abx__buf_free(&vmlinux);
  abx__buf_free(&packed);
  abx__buf_free(&no_pvh);
  abx__buf_free(&bzip2);
}

static void damage_is_named(void **state) {
  (void)state;
  assert_refused(abx__cur_of("", 0), "not an x86-64 Linux kernel");
  assert_refused(abx__cur_of("#!/bin/sh\n", 10), "not an x86-64 Linux kernel");
  abx__buf vmlinux = fixture_vmlinux(RELEASE, true);
  for (packing how = PACK_GZIP; how <= PACK_LZ4; how++) {
    abx__buf packed = fixture_pack(view(&vmlinux), how);
    abx__buf image = fixture_bzimage(RELEASE, abx__cur_of(packed.data, packed.len / 2));
    assert_refused(view(&image), "damaged or cut short");
    assert_refused(abx__cur_of(image.data, 1050), "it is cut short");
    abx__buf_free(&packed);
    abx__buf_free(&image);
  }
  abx__buf_free(&vmlinux);
}

static void a_release_cannot_be_a_path(void **state) {
  (void)state;
  abx__buf image = fixture_bzimage("6/../../etc", abx__cur_of("BZh9", 4));
  assert_refused(view(&image), "names no release");
  abx__buf_free(&image);
}

static void unpacking_stops_at_the_cap(void **state) {
  (void)state;
  static const uint8_t zeros[2 << 20];
  for (packing how = PACK_GZIP; how <= PACK_LZ4; how++) {
    abx__buf packed = fixture_pack(abx__cur_of(zeros, sizeof zeros), how), out = {.max = 1 << 20};
    assert_int_equal(abx__kernel_decompress(view(&packed), &out, &error), ABX_ELIMIT);
    abx__buf_free(&packed);
    abx__buf_free(&out);
  }
}

static void module_information_is_read_by_whole_key(void **state) {
  (void)state;
  abx__buf module = fixture_module("virtio,virtio_ring");
  assert_string_equal(abx__module_info(view(&module), "depends"), "virtio,virtio_ring");
  assert_null(abx__module_info(view(&module), "depend"));
  for (size_t len = 0; len < module.len; len++)
    assert_null(abx__module_info(abx__cur_of(module.data, len), "depends"));
  abx__buf_free(&module);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_compression_is_unpacked),
      cmocka_unit_test(an_image_that_cannot_be_entered_directly_is_kept_whole),
      cmocka_unit_test(damage_is_named),
      cmocka_unit_test(a_release_cannot_be_a_path),
      cmocka_unit_test(unpacking_stops_at_the_cap),
      cmocka_unit_test(module_information_is_read_by_whole_key),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
