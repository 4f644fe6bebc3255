/* Fuzzes the making of a change set. The input is a guest's answer to a scan. Whatever it says,
 * nothing outside the store's sets changes, and a set that comes of it keeps each promise of
 * workspace/sets/changeset.h. */
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/text.h"
#include "support/store_rig.h"
#include "workspace/path/paths.h"

static char folder[] = "/tmp/abx-fuzz-XXXXXX";
static store_rig rig;
static uint64_t digest;

static void require(bool truth) {
  if (!truth) abort();
}

static int add_to_digest(const char *path, const struct stat *status, int type, struct FTW *walk) {
  (void)type, (void)walk;
  const char *inside = abx__path_beneath(path, rig.store);
  bool may_change = inside ? abx__starts_with(inside, "sets") || strcmp(inside, "latest") == 0 ||
                                 strcmp(inside, "checkpoint.json") == 0
                           : strcmp(path, rig.store) == 0;
  if (!may_change) digest += abx__stamp_of(status);
  return 0;
}

static uint64_t digest_of_the_rest(void) {
  digest = 0;
  require(nftw(folder, add_to_digest, 8, FTW_PHYS) == 0);
  return digest;
}

static void clean_up(void) { abx__remove_tree(folder, NULL); }

static void check(const abx__changeset *set) {
  uint64_t bytes = 0;
  require(set->count <= rig.limits.files);
  for (size_t i = 0; i < set->count; i++) {
    const abx__change *change = &set->changes[i];
    abx__buf content = {0};
    require(i == 0 || strcmp(change[-1].path, change->path) < 0);
    require(abx__is_plain_path(change->path) && !abx__has_git_part(change->path));
    require(!abx__ends_with(change->path, ".private"));
    require(!abx__ends_with(change->path, ".log") ||
            abx__sorted_list_has(set->tracked, change->path));
    require(change->after.mode == abx__mode_of(change->after.mode));
    require(abx__content_same(&change->before, &change->after, NULL) == 0);
    require(abx__content_load(&change->after, &content, NULL) == 0);
    require(change->after.mode != ABX__MODE_LINK || strlen((char *)content.data) == content.len);
    require((bytes += content.len) <= rig.limits.size);
    abx__buf_free(&content);
    for (size_t other = 0; change->after.mode && other < i; other++)
      require(!set->changes[other].after.mode ||
              !abx__path_beneath(change->path, set->changes[other].path));
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  static uint64_t expected;
  if (!*rig.store) {
    require(mkdtemp(folder) && atexit(clean_up) == 0);
    store_rig_start(&rig, folder);
    rig.limits = (abx__limits){.files = 8, .size = 1000, .depth = 4};
    expected = digest_of_the_rest();
  }
  /* The second time, the guest's answer lies over its first. */
  for (int round = 0; round < 2; round++) {
    abx__changeset *set;
    if (store_rig_freeze_bytes(&rig, data, len, &set) == 0) check(set);
    abx__changeset_free(set);
  }
  require(digest_of_the_rest() == expected);
  char latest[PATH_MAX];
  if (abx__path(latest, NULL, "%s/latest", rig.store) == 0) remove(latest);
  return 0;
}
