/* Tests the diffs and merges that are made from a helper's edits against libgit2's own. */
#include <git2.h>
#include <libgen.h>
#include <pthread.h>
#include <stdlib.h>

#include "core/fs.h"
#include "support/unit.h"
#include "workspace/diff/hunks.h"
#include "workspace/diff/merge.h"

enum { ROUNDS = 3000 };

static char liar[PATH_MAX];
static unsigned seed = 1;

static unsigned below(unsigned limit) { return (unsigned)rand_r(&seed) % limit; }

static void add_line(abx__buf *text) {
  static const char *const lines[] = {"\n", "}\n", "  x\n", "f() {  \n", "_é\n", "$a\r\n"};
  if (below(2))
    abx__buf_text(text, lines[below(ABX__COUNT(lines))]);
  else
    abx__buf_printf(text, " %u\n", below(50));
}

/* A copy with a few lines dropped and added, and at times no final line break. */
static abx__buf vary(const abx__buf *base, unsigned rarity) {
  abx__buf text = {0};
  abx__lines lines;
  abx__buf_text(&text, "");
  assert_int_equal(abx__lines_of(base, &lines, NULL), 0);
  for (uint32_t i = 0; i <= lines.count; i++) {
    while (!below(rarity)) add_line(&text);
    abx__cur line = abx__lines_span(&lines, i, ABX__MIN(i + 1, lines.count));
    if (below(rarity)) abx__buf_add(&text, line.at, line.left);
  }
  if (text.len && !below(10)) text.len--;
  free(lines.starts);
  return text;
}

static abx__buf some_text(void) {
  abx__buf text = {0};
  abx__buf_text(&text, "");
  for (unsigned count = below(40); count; count--) add_line(&text);
  return text;
}

static int print_hunk(const git_diff_delta *delta, const git_diff_hunk *hunk, void *out) {
  (void)delta;
  abx__buf_add(out, hunk->header, hunk->header_len);
  return 0;
}

static int print_line(const git_diff_delta *delta, const git_diff_hunk *hunk,
                      const git_diff_line *line, void *out) {
  (void)delta, (void)hunk;
  if (strchr(" +-", line->origin)) abx__buf_u8(out, (uint8_t)line->origin);
  abx__buf_add(out, line->content, line->content_len);
  return 0;
}

static void hunks_are_libgit2s(void **state) {
  (void)state;
  git_diff_options options = {
      .version = GIT_DIFF_OPTIONS_VERSION, .flags = GIT_DIFF_INDENT_HEURISTIC, .context_lines = 3};
  for (int round = 0; round < ROUNDS; round++) {
    abx__buf old = some_text(), new = vary(&old, 15), ours = {0}, theirs = {0};
    abx__text_diff diff;
    abx__error error;
    if (abx__text_diff_make(&old, &new, true, &diff, &error) < 0) fail_msg("%s", error.text);
    abx__buf_text(&ours, "");
    abx__buf_text(&theirs, "");
    abx__hunks_write(&diff, &ours);
    assert_int_equal(git_diff_buffers(old.data, old.len, NULL, new.data, new.len, NULL, &options,
                                      NULL, NULL, print_hunk, print_line, &theirs),
                     0);
    assert_string_equal(ours.data, theirs.data);
    abx__text_diff_free(&diff);
    abx__buf *all[] = {&old, &new, &ours, &theirs};
    for (size_t i = 0; i < ABX__COUNT(all); i++) abx__buf_free(all[i]);
  }
}

static void merges_are_libgit2s(void **state) {
  (void)state;
  int merges = 0;
  for (int round = 0; round < ROUNDS; round++) {
    abx__buf texts[3] = {some_text()}, merged = {0};
    texts[1] = vary(&texts[0], 20);
    texts[2] = vary(&texts[below(3) == 0], 20);
    abx__content sides[3];
    git_merge_file_input inputs[3];
    for (size_t i = 0; i < 3; i++) {
      sides[i] = abx__content_of_bytes(0100644, texts[i].data, texts[i].len);
      inputs[i] = (git_merge_file_input){1, (char *)texts[i].data, texts[i].len};
    }
    git_merge_file_result result;
    assert_int_equal(git_merge_file(&result, &inputs[0], &inputs[1], &inputs[2], NULL), 0);
    int clean = abx__merge(&sides[0], &sides[1], &sides[2], &merged, NULL);
    assert_int_equal(clean, result.automergeable);
    assert_int_equal(merged.len, clean ? result.len : 0);
    if (merged.len) assert_memory_equal(merged.data, result.ptr, merged.len);
    merges += clean;
    git_merge_file_result_free(&result);
    abx__buf_free(&merged);
    for (size_t i = 0; i < 3; i++) abx__buf_free(&texts[i]);
  }
  assert_in_range(merges, ROUNDS / 4, ROUNDS * 9 / 10);
}

static void *compare_two_changes(void *error) {
  abx__buf old = {0}, new = {0};
  abx__text_diff diff;
  abx__buf_text(&old, "a\nb\nc\n");
  abx__buf_text(&new, "x\nb\nhidden\n");
  abx__text_diff_make(&old, &new, true, &diff, error);
  abx__text_diff_free(&diff);
  abx__buf_free(&old);
  abx__buf_free(&new);
  return NULL;
}

/* On a thread of its own, which gets a helper of its own. */
static void assert_fails_with(const char *program, const char *expected) {
  abx__error error = {0};
  pthread_t thread;
  setenv("SWAP_HELPER_diff", program, 1);
  assert_int_equal(pthread_create(&thread, NULL, compare_two_changes, &error), 0);
  pthread_join(thread, NULL);
  unsetenv("SWAP_HELPER_diff");
  assert_contains(error.text, expected);
}

static void a_helper_cannot_hide_a_change(void **state) {
  (void)state;
  assert_fails_with(liar, "gave an answer that makes no sense");
}

static void a_helper_that_dies_is_reported(void **state) {
  (void)state;
  assert_fails_with("/bin/true", "the helper that compares files ");
}

int main(int argc, char **argv) {
  if (argc < 1 || abx__path(liar, NULL, "%s/lying_diff", dirname(argv[0])) < 0) return 1;
  git_libgit2_init();
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(hunks_are_libgit2s),
      cmocka_unit_test(merges_are_libgit2s),
      cmocka_unit_test(a_helper_cannot_hide_a_change),
      cmocka_unit_test(a_helper_that_dies_is_reported),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
