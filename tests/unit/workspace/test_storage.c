/* Tests what a store and a journal keep on disk: holes, and the space of contents that are
 * superseded. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "os/anonymous_file.h"
#include "support/store_rig.h"
#include "support/unit.h"
#include "workspace/file/beneath.h"
#include "workspace/sets/pack.h"

enum { FILE_SIZE = 1 << 20, LONGEST = 3 << 20 };

static store_rig rig;
static const char *folder;

static int set_up(void **state) {
  int rc = test_env_setup(state);
  store_rig_start(&rig, folder = ((test_env *)*state)->folder);
  return rc;
}

/* Text that does not compress, and depends only on `seed`. It lasts until the next call. */
static const char *version(unsigned seed) {
  static char text[FILE_SIZE + 1];
  for (size_t i = 0; i < FILE_SIZE; i++) text[i] = (char)(1 + rand_r(&seed) % 255);
  return text;
}

static void assert_version(const abx__content *content, unsigned seed) {
  abx__content expected = abx__content_of_bytes(ABX__MODE_FILE, version(seed), FILE_SIZE);
  assert_int_equal(abx__content_same(content, &expected, NULL), 1);
}

/* An answer this long does not stay in the rig's buffer, so it goes through a file. */
static abx__changeset *edit(unsigned seed) {
  rig.script.fd = abx__scratch_file(folder, NULL);
  store_rig_file(&rig, "db", ABX__MODE_FILE, version(seed));
  abx__transfer_send(&rig.script, ABX__FILES_END, NULL, 0);
  assert_int_equal(abx__transfer_flush(&rig.script, NULL), 0);
  abx__content file =
      abx__content_of_fd(0, rig.script.fd, 0, (uint64_t)lseek(rig.script.fd, 0, SEEK_END));
  abx__buf answer = {0};
  abx__changeset *set;
  assert_int_equal(abx__content_load(&file, &answer, NULL), 0);
  assert_int_equal(store_rig_freeze_bytes(&rig, answer.data, answer.len, &set), 0);
  abx__buf_free(&answer);
  abx__close(&rig.script.fd);
  abx__transfer_free(&rig.script);
  return set;
}

static void take(const abx__changeset *set) {
  abx__baseline *baseline;
  assert_int_equal(abx__baseline_open(rig.store, &baseline, NULL), 0);
  assert_int_equal(abx__baseline_set(baseline, "db", &set->changes[0].after, NULL), 0);
  assert_int_equal(abx__baseline_commit(baseline, NULL), 0);
  abx__baseline_close(baseline);
}

static void sync_rounds(unsigned first, unsigned last) {
  for (unsigned seed = first; seed <= last; seed++) {
    abx__changeset *set = edit(seed);
    if (seed > 1) assert_version(&set->changes[0].before, seed - 1);
    take(set);
    abx__changeset_free(set);
  }
}

static size_t versions_in_pack(void) {
  char path[PATH_MAX];
  struct stat status;
  assert_int_equal(abx__path(path, NULL, "%s/pack", rig.store), 0);
  assert_int_equal(stat(path, &status), 0);
  return abx__data_size(&status) / FILE_SIZE;
}

static void superseded_contents_go_unless_they_are_open_or_pinned(void **state) {
  (void)state;
  sync_rounds(1, 2);
  abx__changeset *open_set = edit(3), *pinned, *loaded;
  sync_rounds(3, 4);
  abx__store open_store;
  assert_int_equal(abx__store_open(&open_store, rig.store, NULL), 0);
  sync_rounds(5, 6);
  pinned = edit(7);
  assert_int_equal(abx__changeset_pin(rig.store, pinned->id, NULL), 0);
  char id[ABX__SET_ID_SIZE];
  memcpy(id, pinned->id, sizeof id);
  abx__changeset_free(pinned);
  sync_rounds(7, 14);

  assert_int_equal(versions_in_pack(), 5);
  assert_version(&open_set->changes[0].before, 2);
  assert_version(&abx__store_find(&open_store, &open_store.moved, "db")->content, 4);
  abx__changeset_free(open_set);
  abx__store_close(&open_store);
  sync_rounds(15, 15);
  assert_int_equal(versions_in_pack(), 3);
  assert_int_equal(abx__changeset_load(rig.store, id, &loaded, NULL), 0);
  assert_version(&loaded->changes[0].before, 6);
  assert_version(&loaded->changes[0].after, 7);
  abx__changeset_free(loaded);
}

static void a_set_that_a_caller_has_outlasts_those_of_sync(void **state) {
  (void)state;
  abx__changeset *announced = edit(1), *other = edit(2), *loaded;
  abx__changeset_announce(rig.store, announced->id);
  for (unsigned seed = 3; seed < 3 + ABX__KEPT_SETS; seed++) abx__changeset_free(edit(seed));
  assert_int_equal(abx__changeset_load(rig.store, other->id, &loaded, NULL), ABX_ENOENT);
  assert_int_equal(abx__changeset_load(rig.store, announced->id, &loaded, NULL), 0);
  assert_version(&loaded->changes[0].after, 1);
  abx__changeset_free(loaded);
  abx__changeset_free(other);
  abx__changeset_free(announced);
}

/* Gives the same runs of data and holes, of any length, to `bytes` and to the pack. */
static abx__content make_sparse(unsigned *seed, uint8_t *bytes, abx__pack *pack) {
  size_t size = 1 + (size_t)rand_r(seed) % LONGEST;
  abx__pack_begin(pack, ABX__MODE_FILE, size);
  for (size_t at = 0, len; at < size; at += len) {
    len = 1 + (size_t)rand_r(seed) % ((size_t)1 << rand_r(seed) % 20);
    len = ABX__MIN(len, size - at);
    int kind = rand_r(seed) % 3;
    for (size_t i = 0; i < len; i++) bytes[at + i] = kind == 0 ? (uint8_t)rand_r(seed) : 0;
    assert_int_equal(abx__pack_add(pack, kind == 2 ? NULL : bytes + at, len, NULL), 0);
  }
  abx__content packed;
  assert_int_equal(abx__pack_end(pack, &packed, NULL), 0);
  assert_int_equal(abx__pack_flush(pack, NULL), 0);
  return packed;
}

static void holes_mean_zeros_in_every_place(void **state) {
  (void)state;
  static uint8_t bytes[LONGEST];
  int pack_fd = abx__scratch_file(folder, NULL);
  abx__pack pack;
  assert_int_equal(abx__pack_open(&pack, pack_fd, NULL), 0);
  for (unsigned round = 0, seed = 1; round < 12; round++) {
    abx__content packed = make_sparse(&seed, bytes, &pack);
    int sparse = abx__scratch_file(folder, NULL), dense = abx__scratch_file(folder, NULL);
    assert_int_equal(abx__content_write(&packed, sparse, NULL), 0);
    assert_int_equal(abx__write_all(dense, bytes, packed.size), 0);
    abx__content memory = abx__content_of_bytes(ABX__MODE_FILE, bytes, packed.size);
    const abx__content places[] = {packed, abx__content_of_fd(0, sparse, 0, packed.size),
                                   abx__content_of_fd(0, dense, 0, packed.size), memory};
    abx__state states[ABX__COUNT(places)], changed;
    for (size_t i = 0; i < ABX__COUNT(places); i++) {
      abx__buf loaded = {0};
      assert_int_equal(abx__content_load(&places[i], &loaded, NULL), 0);
      assert_memory_equal(loaded.data, bytes, packed.size);
      abx__buf_free(&loaded);
      assert_int_equal(abx__pour(&places[i], -1, &states[i], NULL), 0);
      assert_memory_equal(states[i].hash, states[0].hash, ABX__HASH_SIZE);
      for (size_t j = 0; j < ABX__COUNT(places); j++)
        assert_int_equal(abx__content_equal(&places[i], &places[j], NULL), 1);
    }
    bytes[(size_t)rand_r(&seed) % packed.size] ^= 1;
    assert_int_equal(abx__pour(&memory, -1, &changed, NULL), 0);
    assert_memory_not_equal(changed.hash, states[0].hash, ABX__HASH_SIZE);
    for (size_t i = 0; i + 1 < ABX__COUNT(places); i++) {
      assert_int_equal(abx__content_equal(&places[i], &memory, NULL), 0);
      assert_int_equal(abx__content_equal(&memory, &places[i], NULL), 0);
    }
    close(sparse);
    close(dense);
  }
  abx__pack_free(&pack);
  close(pack_fd);
}

/* Starts a guest's answer: a file that claims `size` bytes. */
static void begin_file(uint32_t mode, uint64_t size) {
  store_rig_gone(&rig, "a");
  abx__buf *record = abx__transfer_begin(&rig.script, ABX__FILES_FILE);
  abx__buf_string(record, "sparse");
  abx__buf_u32(record, mode);
  abx__buf_u64(record, size);
  abx__buf_u64(record, 99);
  abx__transfer_end(&rig.script);
}

static int freeze_file(void) {
  abx__transfer_send(&rig.script, ABX__FILES_END, NULL, 0);
  abx__changeset *set;
  int rc = store_rig_freeze(&rig, &set);
  abx__changeset_free(set);
  return rc;
}

static int freeze_hole(uint32_t mode, uint64_t size, uint64_t hole) {
  begin_file(mode, size);
  abx__transfer_send_part(&rig.script, NULL, hole, NULL);
  return freeze_file();
}

/* Each byte of data is followed by a hole of a block's length, so no block is free of data. */
static int freeze_scattered(uint64_t bytes) {
  begin_file(ABX__MODE_FILE, bytes * (1 + ABX__HOLE_BLOCK));
  while (bytes--) {
    abx__transfer_send_part(&rig.script, "x", 1, NULL);
    abx__transfer_send_part(&rig.script, NULL, ABX__HOLE_BLOCK, NULL);
  }
  return freeze_file();
}

static void a_block_with_any_data_counts_in_full(void **state) {
  (void)state;
  rig.limits.size = 20 * ABX__HOLE_BLOCK;
  assert_int_equal(freeze_scattered(19), 0);
  assert_int_equal(freeze_scattered(21), ABX_ELIMIT);
}

static void holes_have_a_cap_of_their_own(void **state) {
  (void)state;
  uint64_t cap = rig.limits.size * rig.limits.expansion;
  assert_int_equal(freeze_hole(ABX__MODE_FILE, cap, cap), 0);
  assert_int_equal(freeze_hole(ABX__MODE_FILE, cap + 1, cap + 1), ABX_ELIMIT);
  assert_int_equal(freeze_hole(ABX__MODE_FILE, UINT64_MAX, UINT64_MAX), ABX_ELIMIT);
  assert_int_equal(freeze_hole(ABX__MODE_FILE, 5000, 5001), ABX_EGUEST);
  assert_int_equal(freeze_hole(ABX__MODE_FILE, 5000, 0), ABX_EGUEST);
  assert_int_equal(freeze_hole(ABX__MODE_LINK, 10, 10), ABX_EGUEST);
}

#define rig_test(function) cmocka_unit_test_setup_teardown(function, set_up, test_env_teardown)

int main(void) {
  const struct CMUnitTest tests[] = {
      rig_test(superseded_contents_go_unless_they_are_open_or_pinned),
      rig_test(a_set_that_a_caller_has_outlasts_those_of_sync),
      rig_test(holes_mean_zeros_in_every_place),
      rig_test(holes_have_a_cap_of_their_own),
      rig_test(a_block_with_any_data_counts_in_full),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
